"""Fits of one problem at any rank, penalty and alpha. Each starts from a simpler one, and is made only once.

A start depends on the candidate alone, never on the order of a search. So naming the winner gives the same fit.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widefit.tensor.correlation import Independence, working_correlation
from widefit.tensor.penalties.quadratic import SHORTEST_SMOOTH_AXIS, Quadratic
from widefit.tensor.penalties.sparsity import Sparsity
from widefit.tensor.solver.iteration import Fit, solve
from widefit.tensor.solver.problem import Problem
from widefit.tensor.solver.starts import Level, largest_rank, lift, refined
from widefit.tensor.solver.system import Penalty

# During a search a fit ends at a step of this many standard errors, or after this many steps.
TOLERANCE, STEPS = 1.5, 6
UNPENALISED_STEPS = 30
# Passes are dear from this many voxels in all the rows.
DEAR = 2**26
# A concave penalty starts from a few steps under a light lasso, which has no false minima to keep.
LASSO_STEPS, LASSO_ALPHA = 2, 0.3
# A self-tuned binary fit has a ridge of at least this many voxel variances.
BINARY_RIDGE = 2.0
# SCAD leaves large jumps free, and smooth images cannot see fine ripples. "fused" keeps this share of the smoothing.
GUARD = 0.3
# The factor between neighbouring values of alpha.
SPARSE_RATIO, RIDGE_RATIO = 1.6, math.sqrt(10)


class Candidate(NamedTuple):
    """A model to try. Rank 0 is the fit on the covariates alone."""

    rank: int = 0
    penalty: str | None = None
    alpha: float = 0.0


def alpha_at(penalty: str, place: int, rows: int) -> float:
    """The values that a search tries. Place 0 comes first; a ridge of `rows` voxel variances about halves a fit."""
    if penalty == "ridge":
        return RIDGE_RATIO ** (round(math.log(rows, RIDGE_RATIO)) + place)
    return SPARSE_RATIO**place


@dataclass
class Explorer:
    """`correlation` names the working correlation, `corrected` says how it is estimated, and `rows` sets `alpha_at`."""

    problem: Problem
    correlation: str
    corrected: bool
    rows: int
    _fits: dict[Candidate, Fit] = field(default_factory=dict, init=False)

    def fit(self, candidate: Candidate) -> Fit:
        """A fit close enough to be compared with others."""
        if candidate not in self._fits:
            self._fits[candidate] = self._solve(candidate)
        return self._fits[candidate]

    def finished(self, candidate: Candidate, correlation: str) -> Fit:
        """The fit solved closely, under any working correlation, with its penalty now held still."""
        if candidate.penalty is None and candidate not in self._fits:
            start = self._unpenalised_start(candidate.rank)
        else:
            start = self.fit(candidate)
        if correlation != self.correlation:
            start = replace(start, correlation=working_correlation(correlation, self.problem.visits))
        fit = solve(self.problem, start, self.corrected)
        return replace(fit, n_iter=fit.n_iter + start.n_iter)

    @cached_property
    def level(self) -> Level:
        """The images against what the covariates leave."""
        return Level.of(self.problem, self._base.point)

    @cached_property
    def _base(self) -> Fit:
        return solve(
            self.problem, Fit(self.problem.intercept_only(), Independence(self.problem.visits)), tolerance=0.01
        )

    @cached_property
    def _variance(self) -> float:
        """The information that one row gives on one voxel, times phi."""
        return self.level.survey.variance * float(np.mean(self.problem.pearson(self._base.point.eta)[1] ** 2))

    def _solve(self, candidate: Candidate) -> Fit:
        rank, name, alpha = candidate
        if name is None:
            return solve(self.problem, self._unpenalised_start(rank), self.corrected, TOLERANCE / 5, UNPENALISED_STEPS)
        if name == "soft":
            return self._soft(rank)
        soft = self.fit(Candidate(rank, "soft"))
        if not soft.point.cp.rank:
            return soft
        start = self._nearer_the_first(candidate)
        if name == "ridge":
            penalty = Penalty(Quadratic(alpha * self._variance))
            return solve(
                self.problem, replace(start or soft, penalty=penalty), self.corrected, TOLERANCE / 3, 2 * STEPS
            )
        if start is None or not start.penalty.sparsity or start.point.cp.rank < soft.point.cp.rank:
            start = self._sparse_start(soft, name, min(alpha, LASSO_ALPHA))
        return self._tuned(_with_sparsity(start, alpha=alpha, concave=name != "lasso"), TOLERANCE)

    def _nearer_the_first(self, candidate: Candidate) -> Fit | None:
        """The fit at the next alpha towards the first, if this one is on the ladder of `alpha_at`."""
        rank, name, alpha = candidate
        ladder = {alpha_at(str(name), place, self.rows): place for place in range(-20, 21)}
        if not (place := ladder.get(alpha)):
            return None
        return self.fit(Candidate(rank, name, alpha_at(str(name), place - int(np.sign(place)), self.rows)))

    def _unpenalised_start(self, rank: int) -> Fit:
        point = lift(self.problem, self._base.point, self.level.start(rank)) if rank else self._base.point
        return Fit(point, working_correlation(self.correlation, self.problem.visits))

    def _soft(self, rank: int) -> Fit:
        """The fit under ridge and roughness penalties that tune themselves. It gains one component at a time."""
        if self._coarse and rank <= largest_rank(self._coarse.problem.images.shape):
            return self._tuned(self._refined(self._coarse.fit(Candidate(rank, "soft"))), 2 * TOLERANCE)
        if rank == 1:
            smaller, level = self._unpenalised_start(0), self.level
        else:
            smaller = self.fit(Candidate(rank - 1, "soft"))
            level = Level.of(self.problem, smaller.point)
        point = lift(self.problem, smaller.point, level.start(1))
        if len(point.cp.shape) == 2 and point.cp.rank > 1:
            point = self.problem.point(point.fixed, point.cp.orthogonal())
        light = Penalty(Quadratic(0.3 * self._variance * len(point.theta)))
        return self._tuned(Fit(point, smaller.correlation, smaller.penalty or light), 2 * TOLERANCE)

    @cached_property
    def _coarse(self) -> "Explorer | None":
        """Where passes are dear, components are grown on a coarse copy, so that all ranks share its one pass."""
        if len(self.problem.y) * self.problem.images.voxels < DEAR or not self.level.coarser:
            return None
        return Explorer(self.problem.on(self.level.survey.coarse), self.correlation, self.corrected, self.rows)

    def _refined(self, coarse: Fit) -> Fit:
        """A coarse fit as a start on the images themselves, with its penalty put in their units."""
        (fixed, cp), quadratic, shape = coarse.coefficients(), coarse.penalty.quadratic, self.problem.images.shape
        cell = np.divide(shape, cp.shape)
        roughness = None if quadratic.roughness is None else quadratic.roughness * cell**2 / cell.prod()
        penalty = Penalty(Quadratic(quadratic.ridge / cell.prod(), roughness))
        return Fit(self.problem.point(fixed, refined(cp, shape)), coarse.correlation, penalty)

    def _sparse_start(self, soft: Fit, name: str, alpha: float) -> Fit:
        assert soft.errors is not None
        quadratic, cp = soft.penalty.quadratic, soft.point.cp
        fused = tuple(name == "fused" and _is_ordered(soft, mode) for mode in range(len(cp.shape)))
        if name == "fused" and quadratic.roughness is not None:
            quadratic = Quadratic(quadratic.ridge * (1 if self._is_binary else GUARD), quadratic.roughness * GUARD)
        elif name != "smooth":
            quadratic = Quadratic(quadratic.ridge if self._is_binary else 0.0)
        sparsity = Sparsity(alpha, False, fused, soft.errors, 1.0 if self._is_binary else soft.scale)
        start = self._simplified(replace(soft, penalty=Penalty(quadratic, sparsity)))
        return self._simplified(solve(self.problem, start, self.corrected, TOLERANCE, LASSO_STEPS))

    def _simplified(self, fit: Fit) -> Fit:
        assert fit.penalty.sparsity
        cp = fit.penalty.sparsity.sparsest(fit.point.cp)
        return fit if cp is fit.point.cp else replace(fit, point=self.problem.point(fit.point.fixed, cp))

    def _tuned(self, start: Fit, tolerance: float) -> Fit:
        return solve(self.problem, start, self.corrected, tolerance, STEPS, self._kept_finite)

    def _kept_finite(self, penalty: Penalty) -> Penalty:
        """Classes that separate would drive the ridge to 0, and the coefficients to infinity."""
        least = BINARY_RIDGE * self.level.survey.variance if self._is_binary else 0.0
        return replace(penalty, quadratic=replace(penalty.quadratic, ridge=max(penalty.quadratic.ridge, least)))

    @property
    def _is_binary(self) -> bool:
        return self.problem.family.name == "binomial"


def _with_sparsity(fit: Fit, alpha: float, concave: bool) -> Fit:
    assert fit.penalty.sparsity
    return replace(
        fit, penalty=replace(fit.penalty, sparsity=replace(fit.penalty.sparsity, alpha=alpha, concave=concave))
    )


def _is_ordered(soft: Fit, mode: int) -> bool:
    """Whether neighbours along an axis are alike: by the smoothing that it earned, or plainly in its profiles."""
    cp, roughness = soft.point.cp, soft.penalty.quadratic.roughness
    if cp.shape[mode] < SHORTEST_SMOOTH_AXIS:
        return False
    # A unit vector in a random order has squared differences that sum to about 2.
    steps = np.average(np.square(np.diff(cp.directions[mode])).sum(axis=1), weights=cp.weights**2)
    return bool(steps < 1.1 or (roughness is not None and roughness[mode] > 0))
