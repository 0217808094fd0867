"""The whole penalty of one fit."""

from dataclasses import dataclass, field

from widefit.tensor.cp import CP
from widefit.tensor.penalties.quadratic import Quadratic
from widefit.tensor.penalties.sparsity import Sparsity


@dataclass(frozen=True)
class Penalty:
    """A quadratic part and a sparse part, either of which may be absent."""

    quadratic: Quadratic = field(default_factory=Quadratic)
    sparsity: Sparsity | None = None

    def __bool__(self) -> bool:
        return bool(self.quadratic or self.sparsity)

    def value(self, cp: CP) -> float:
        """In the units of half a weighted sum of squares."""
        return self.quadratic.value(cp) + (self.sparsity.value(cp) if self.sparsity else 0.0)
