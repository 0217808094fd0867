"""The best rank and alpha by one judge, found by short walks instead of a grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from widefit.tensor.cp import free_parameters
from widefit.tensor.explorer import Candidate, alpha_at
from widefit.tensor.judges import Judge
from widefit.tensor.solver.problem import Problem
from widefit.tensor.solver.starts import largest_rank

LARGEST_RANK = 8
# The places on the ladder of alpha that a search may reach.
RIDGE_PLACES, SPARSE_PLACES = range(-12, 9), range(-2, 8)
# Held-out rows that happen to separate reward ever more confidence, so a ridge alone goes no lower than this.
LEAST_BINARY_RIDGE = 16

# Given the latest rank's candidate and the best so far, whether to try the next rank.
GoesOn = Callable[[Candidate, Candidate], bool]


def while_it_helps(latest: Candidate, best: Candidate) -> bool:
    """Stop at the first rank that is no better."""
    return latest == best


@dataclass(frozen=True)
class Search:
    """A `rank` or `alpha` that is not None stays fixed. With `may_vanish`, B = 0 is a candidate too."""

    problem: Problem
    rank: int | None
    alpha: float | None
    may_vanish: bool

    def best(self, judge: Judge, penalties: Sequence[str | None], goes_on: GoesOn = while_it_helps) -> Candidate:
        """Raise the rank under the first penalty. At the best rank, tune alpha for each penalty."""
        best, lead, place = None, penalties[0], 0
        for rank in self._ranks(lead):
            # The best ridge lies far from the first, and moves little with the rank.
            place = self._walk(judge, rank, lead, place) if lead == "ridge" else 0
            latest = self._at(rank, lead, place)
            if best is None or judge.prefers(latest, best):
                best = latest
            if not goes_on(latest, best):
                break
        if best is None:
            return Candidate()
        places = {name: self._walk(judge, best.rank, name, place if name == lead else 0) for name in penalties}
        tuned = min([self._at(best.rank, name, at) for name, at in places.items()], key=judge.score)
        return Candidate() if self.may_vanish and not judge.prefers(tuned, Candidate()) else tuned

    def _ranks(self, penalty: str | None) -> list[int]:
        if self.rank:
            return [self.rank]
        shape, room = self.problem.images.shape, len(self.problem.y) - self.problem.fixed_rank - 1
        ranks = range(1, min(largest_rank(shape), LARGEST_RANK) + 1)
        return [rank for rank in ranks if penalty or free_parameters(shape, rank) < room]

    def _at(self, rank: int, penalty: str | None, place: int) -> Candidate:
        if penalty is None:
            return Candidate(rank)
        return Candidate(rank, penalty, self.alpha or alpha_at(penalty, place, len(self.problem.y)))

    def _walk(self, judge: Judge, rank: int, penalty: str | None, start: int) -> int:
        """The place of the nearest minimum along the ladder of alpha."""
        allowed = {at: self._at(rank, penalty, at) for at in (RIDGE_PLACES if penalty == "ridge" else SPARSE_PLACES)}
        if penalty == "ridge" and self.problem.family.name == "binomial":
            allowed = {at: own for at, own in allowed.items() if own.alpha >= LEAST_BINARY_RIDGE or at >= start}
        for step in (1, -1):
            place = start
            while place + step in allowed and judge.prefers(allowed[place + step], allowed[place]):
                place += step
            if place != start:
                break
        return place
