"""What an estimator asks of the policy, and what it gets back."""

from dataclasses import dataclass
from typing import Any

from widefit.core.data import Equation
from widefit.core.families import Family
from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP
from widefit.tensor.penalties.kinds import PENALTY_KINDS
from widefit.tensor.search import Penalties
from widefit.tensor.solver.cache import LowRank


@dataclass(frozen=True)
class Request:
    """The estimator's arguments, with None for an automatic rank or alpha. Folds keep `groups` (rows,) whole."""

    rank: int | None
    penalty: str | None
    alpha: float | None
    correlation: str
    corrected: bool
    criterion: str
    cv: Any
    groups: Array
    random_state: Any
    verbose: bool

    @property
    def penalties(self) -> Penalties:
        """Those that may be tried, the sparse first. A given alpha has one meaning, which the ridge does not share."""
        if self.penalty is None or self.alpha == 0:
            return [None]
        automatic = ["fused", "smooth"] if self.alpha else ["fused", "smooth", "ridge"]
        return [PENALTY_KINDS[name] for name in (automatic if self.penalty == "auto" else [self.penalty])]

    @property
    def names_one_fit(self) -> bool:
        """Whether the rank, the penalty and alpha of a map are all settled."""
        return bool(self.rank and len(self.penalties) == 1 and (self.penalties == [None] or self.alpha))

    @property
    def averages(self) -> bool:
        """Whether nothing that was named asks for a model of low rank."""
        return (self.rank, self.penalty, self.alpha, self.criterion) == (None, "auto", None, "auto")


@dataclass(frozen=True)
class MapChoice:
    """A model: its `equation`, and the `settings` and components of its low-rank part.

    The map was fitted under `map_correlation`. `correlation`, whose name is `structure`, describes the residuals.
    `held_out` holds some rows, and their linear predictors from fits without their subjects.
    """

    route: str
    equation: Equation
    settings: LowRank
    cp: CP
    family: Family
    correlation: Independence
    structure: str
    map_correlation: str
    scale: float
    df: float
    held_out: tuple[Array, Array]
    n_iter: int
    converged: bool = True
