"""An estimator's `preprocess`: settings, the steps that they ask for, and what those learn from the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from widefit.core.saving import saveable
from widefit.core.types import Array


@dataclass(frozen=True, eq=False)
class Step:
    """One step on a block of columns. Its fields hold all that it has learnt, so that it treats each new row alone.

    `formula` is `apply` as NumPy statements on X and the fields, for the exported equation.
    """

    formula: ClassVar[str]

    @staticmethod
    def words(settings: Any) -> str:
        """The step as a methods section names it, or "" if the settings do not ask for it."""
        raise NotImplementedError

    @classmethod
    def learnt(cls, settings: Any, X: Array, positions: Array, weights: Array) -> Self:
        """The step for training rows X (n, k) with these `weights` (n,), whose columns lie at `positions` (k,)."""
        return cls()

    def apply(self, X: Array) -> Array:
        """A new array (n, k)."""
        raise NotImplementedError

    def exported(self) -> dict[str, Any]:
        """The formula, and the numbers that it names, as plain lists."""
        numbers = {part.name: np.asarray(getattr(self, part.name)).tolist() for part in fields(self)}
        return {"step": type(self).__name__, "formula": self.formula, "numbers": numbers}


@saveable
@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The `steps` run in turn on the `columns`, by number. The `passed` ones stay as they are; others become 0."""

    columns: Array
    passed: Array
    steps: tuple[Step, ...]

    def apply(self, X: Array) -> Array:
        """The preprocessed copy of X (n, p)."""
        block, out = X[:, self.columns], np.zeros(X.shape)
        for step in self.steps:
            block = step.apply(block)
        out[:, self.columns], out[:, self.passed] = block, X[:, self.passed]
        return out

    def sources(self, used: Array) -> Array:
        """Which raw columns (p,) are needed to compute the `used` (p,) preprocessed ones."""
        needed = used.copy()
        needed[self.columns] |= bool(self.steps) and used[self.columns].any()
        return needed


class Preprocessor:
    """Settings, as a frozen dataclass, that ask for some of `STEPS`."""

    STEPS: ClassVar[Sequence[type[Step]]]

    def __str__(self) -> str:
        return ", then ".join(filter(None, (step.words(self) for step in self.STEPS))) or "none"

    @property
    def allows_missing(self) -> bool:
        """Whether the columns that it treats may hold NaN."""
        return False

    def learnt(
        self, X: Array, axis: Array | None, weights: Array | None = None, spared: Sequence[int] | Array = ()
    ) -> Preprocessing:
        """What the training rows X (n, p) teach, for columns at `axis` (p,). The `spared` ones, by number, pass."""
        columns, passed, positions = self._layout(X.shape[1], axis, np.asarray(spared, int))
        block, weights = X[:, columns], np.ones(len(X)) if weights is None else weights
        steps: list[Step] = []
        for kind in self.STEPS:
            if kind.words(self):
                block = steps[-1].apply(block) if steps else block
                steps.append(kind.learnt(self, block, positions, weights))
        return Preprocessing(columns, passed, tuple(steps))

    def _layout(self, width: int, axis: Array | None, spared: Array) -> tuple[Array, Array, Array]:
        """The columns to treat, those to pass, and the positions of the first. Checks the settings."""
        raise NotImplementedError


def check_cells(bad: Array, values: Array, need: str, remedy: str) -> None:
    """Refuse the first of the `bad` cells (n, k)."""
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(f"{need}, but row {row}, counting from 0, holds {values[row, column]:g}. {remedy}")
