"""The library's errors and warnings in the command line's words: options for arguments, and lines for rows."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from widefit.omics import Abundances
from widefit.spectra.preprocessing import Spectra
from widefit.tables.table import Table

ARGUMENT = re.compile(r"\b(?P<name>[a-z_]+)=(?:'(?P<text>[^']*)'|(?P<value>\([^)]*\)|[\w.+-]*\w))")
PYTHON_ROW = re.compile(r"\brow (\d+)(, column [^,]+)?, counting from 0(,(?= holds))?")
# The options that are not named after their argument, or belong to no estimator.
OPTIONS = {"method": "inference"} | {part.name: part.name for kind in (Spectra, Abundances) for part in fields(kind)}


@dataclass
class Wording:
    """The `model` at work and the `rows` that it was given, once they are known, and the `warnings` so far."""

    model: Any = None
    rows: Table | None = None
    warnings: list[str] = field(default_factory=list)

    def of(self, message: object) -> str:
        """The message for a user of the command line."""
        if self.model is None:
            return str(message)
        text = PYTHON_ROW.sub(self._place, ARGUMENT.sub(self._option, str(message)))
        text = text.replace("fit again with standards", "fit again with --standards")
        return re.sub(rf"\b([Aa]n? )?{type(self.model).__name__}\b", "this model", text)

    def show(self, message: Warning | str, *_: object, **__: object) -> None:
        """Print a warning as a plain line on standard error, unless it has been printed."""
        if (text := self.of(message)) not in self.warnings:
            self.warnings.append(text)
            print(f"widefit: warning: {text}", file=sys.stderr)

    def _option(self, found: re.Match[str]) -> str:
        name, value = found["name"], found["text"] or found["value"] or ""
        if name not in OPTIONS and name not in vars(self.model):
            return found[0]
        flag = "--" + OPTIONS.get(name, name).replace("_", "-")
        return {"True": flag, "False": f"no {flag}", "None": f"{flag} none"}.get(value, f"{flag} {value}")

    def _place(self, found: re.Match[str]) -> str:
        row = int(found[1])
        return found[0] if self.rows is None or row >= len(self.rows) else self.rows.place(row) + (found[2] or "")


@contextmanager
def reworded() -> Iterator[Wording]:
    """Print each distinct warning of the block, and pass on its ValueError, in the words of the Wording."""
    wording = Wording()
    with warnings.catch_warnings():
        for category in (UserWarning, RuntimeWarning):
            warnings.simplefilter("always", category)
        # The command has refused gross values already, unless the user vouches for them.
        warnings.filterwarnings("ignore", ".*far from the rest of its column")
        warnings.showwarning = wording.show
        try:
            yield wording
        except ValueError as error:
            raise ValueError(wording.of(error)) from error
