"""A spectrum as two columns of text, between any lines that describe the measurement."""

import csv
import io
import re
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.types import Array

_SPACE = r"[^\S\n]"
_NUMBER = r"[-+]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][-+]?\d+)?"
_COMMA_PAIR = r"{0}{1}*,{1}*{0}(?:{1}|,)*".format(_NUMBER.format(r"\."), _SPACE)
_OTHER_PAIR = r"{0}(?:{1}|;)+{0}(?:{1}|;)*".format(_NUMBER.format("[.,]"), _SPACE)
# A line with just a position and a value, and everything up to the last such line.
PAIR = re.compile(rf"(?m:^{_SPACE}*(?:(?P<commas>{_COMMA_PAIR})|{_OTHER_PAIR})$)")
TO_LAST_PAIR = re.compile(rf"(?s:.*){PAIR.pattern}")
_GROUPED = r"[-+]?(?:[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+|\d+)(?:[{1}]\d+)?"
# Such a line under each thousands separator, with the other mark for decimals.
GROUPED_PAIRS = {
    mark: re.compile(r"(?m)^{1}*{0}(?:{1}|;)+{0}(?:{1}|;)*$".format(_GROUPED.format(mark, decimal), _SPACE))
    for mark, decimal in (".,", ",.")
}
QUOTED_CSV = re.compile(r'(?m)^(?:"{0}",(?:"{0}"|{0})|{0},"{0}")$'.format(r"[-+.,\deE]+"))
POSITION = re.compile(r"\s*" + _NUMBER.format(r"\."))
# The lines at each end of a text spectrum in which its step is sought.
EDGE = 8
TWO_COLUMNS: dict[str, Any] = {
    "sep": r"\s+",
    "header": None,
    "dtype": float,
    "quoting": csv.QUOTE_NONE,
    "low_memory": False,
    "keep_default_na": False,
    "na_values": [sign + word for sign in ("", "-", "+") for word in ("nan", "NaN", "Nan", "NAN")],
}


def body_of(path: Path) -> str:
    """The lines of a text spectrum's positions and values, with decimal points and with spaces between the two."""
    # Only the digits matter, and they are the same in every 8-bit encoding.
    text = _without_grouping(_without_quotes(path.read_text("utf-8-sig", "replace")))
    if not ((first := PAIR.search(text)) and (pairs := TO_LAST_PAIR.match(text, first.start()))):
        raise ValueError("no line holds just a position and a value")
    text = text.replace(",", " " if first["commas"] else ".").replace(";", " ")
    head, body, tail = text[: first.start()], text[first.start() : pairs.end()], text[pairs.end() :]
    before = _continuing(head.split("\n")[-2::-1], body.split("\n", EDGE)[:EDGE])
    after = _continuing(tail.split("\n")[1:], body.rsplit("\n", EDGE)[: -EDGE - 1 : -1])
    body = "\n".join([*before[::-1], body, *after])
    # pandas knows neither indented remarks nor the spaces of Unicode.
    if "#" in body or not body.isascii():
        return "\n".join(" ".join(line.partition("#")[0].split()) for line in body.split("\n"))
    return body


def _without_quotes(text: str) -> str:
    """A number in quotes may hold a comma of its own, so the commas between such cells become semicolons."""
    if '"' in text and QUOTED_CSV.search(text):
        return "\n".join(";".join(next(csv.reader([line]))) for line in text.split("\n"))
    return text.replace('"', "")


def _without_grouping(text: str) -> str:
    """A mark separates thousands if a pair shows it beside the other mark, as 1.002;0,5 does, and all allow it."""
    for mark, grouped in GROUPED_PAIRS.items() if "," in text and "." in text else ():
        is_allowed = all(grouped.match(pair[0]) for pair in PAIR.finditer(text))
        if is_allowed and any("," in pair and "." in pair for pair in grouped.findall(text)):
            return text.replace(mark, "")
    return text


def _continuing(outer: list[str], inner: list[str]) -> list[str]:
    """The first `outer` lines that carry on the axis of the `inner` ones. A value is damaged or missing in each.

    Both lists lead away from the edge between them.
    """
    known = [float(start[0]) for start in islice(filter(None, map(POSITION.match, inner)), 2)]
    step = known[0] - known[-1]
    for count, line in enumerate(outer):
        start = POSITION.match(line)
        if not start or abs(float(start[0]) - known[0] - (count + 1) * step) >= abs(step) / 2:
            return outer[:count]
    return outer


def parse_bodies(bodies: list[str]) -> list[tuple[Array, Array]]:
    """Each body's positions and values. One call parses all, since a call costs more than a file's numbers do."""
    # An infinite position starts each one.
    lines = "".join(f"inf 0\n{body}\n" for body in bodies).encode().replace(b"\0", b"!")
    axis, values = pd.read_csv(io.BytesIO(lines), **TWO_COLUMNS).to_numpy().T
    spans = zip(bodies, pairwise([*np.flatnonzero(np.isinf(axis)).tolist(), len(axis)]), strict=True)
    return [(axis[start + 1 : end], values[start + 1 : end]) for _, (start, end) in spans]


def damaged_line(body: str) -> str:
    """The first line that is not just a position and a value."""
    lines = (line for line in body.split("\n") if line.strip() and not PAIR.match(re.sub("(?i)nan", "0", line)))
    return next(lines, "")
