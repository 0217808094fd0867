"""All that a report is about. A subclass for each kind of model says how that kind is described."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from widefit.core.inference import Inference
from widefit.report import performance
from widefit.report.blocks import Block
from widefit.validation import Validation

# More responses or covariates than this are counted, not named.
MOST_NAMES = 6


@dataclass(frozen=True)
class Study:
    """A fitted model, the rows X and y with their `ids`, the responses' names, and what was computed from them."""

    model: Any
    X: Any
    y: Any
    ids: list[str]
    responses: list[str]
    validation: Validation | None = None
    inference: Inference | None = None
    association: Any = None
    slope_association: Any = None
    regions: pd.DataFrame | None = None
    sample_weight: Any = None

    def method(self) -> str:
        """The method, as a heading names it."""
        raise NotImplementedError

    def data(self) -> str:
        """How many rows of what the model was fitted on."""
        raise NotImplementedError

    def units(self) -> str:
        """What its independent units are called."""
        raise NotImplementedError

    def sentences(self, opening: str) -> Iterator[str]:
        """The methods of the fit, the first of which completes `opening`."""
        raise NotImplementedError

    def sections(self) -> dict[str, Iterable[Block]]:
        """The sections on the fit, by heading."""
        raise NotImplementedError

    def findings(self) -> list[str]:
        """What the verdict must say besides the held-out error."""
        return []

    def mistakes(self) -> Iterator[Block]:
        """The held-out rows that were predicted badly."""
        return performance.mistakes(self.validation, self.responses, self.ids)


def family_phrase(model: Any) -> str:
    """Such as "a Poisson family and the log link"."""
    name = model.family_.capitalize() if model.family_ in ("gaussian", "poisson") else model.family_.replace("-", " ")
    dispersion = f" (dispersion {model.dispersion_:.3g})" if model.dispersion_ else ""
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} family{dispersion} and the {model.link_} link"
