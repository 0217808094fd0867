"""Ridge regressions on the voxels and on smooth bumps, under a working correlation: the other members of the average.

Exact leave-one-subject-out residuals of the linearised model choose the lattice, the ridge and the working correlation.
The chosen fits are then repeated in the folds that the low-rank fit has, so that their losses compare.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from widefit.core.data import Equation
from widefit.core.ridge import Principal, reweighting
from widefit.core.selection import Candidate, Selection, first_best
from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.lattices import Lattice, lattices_of, with_standardised
from widefit.tensor.ridge import RidgeFit, Whitened, best_ridge, ridge_fit
from widefit.tensor.solver.cache import FitCache
from widefit.tensor.solver.problem import Problem

# Re-weighting shares its evidence over this many cells, since one column's alone is mostly noise. So smoothed, one bold
# step at this power of the tables' factors does what several of theirs do, for the cost of one.
REWEIGHTING_CELLS, REWEIGHTING_BOLDNESS = 1.5, 4.0
# A p-value near 0.05 is then known to about 0.01.
EFFECT_FLIPS = 400


class Tuned(NamedTuple):
    """A lattice under a working correlation, with its best `ridge`, and there its `df` and its `loss`.

    That is the mean squared Pearson residual of left-out subjects, in the linearised model.
    """

    lattice: Lattice
    correlation: str
    loss: float
    ridge: float
    df: float


@dataclass
class RidgeSearch:
    """The ridge candidates of the problem of `fits`. `correlations` has the one asked for first, and maybe another."""

    fits: FitCache
    selection: Selection
    correlations: dict[str, Independence]
    clear_fall: float

    @cached_property
    def lattices(self) -> list[Lattice]:
        """The finest first."""
        return with_standardised(lattices_of(self.fits.problem.images, self.fits.level.summary))

    @cached_property
    def best(self) -> Tuned:
        """The lattice and the working correlation that predict left-out subjects best."""
        return min(self._tuned, key=_loss)

    def chance_of_no_effect(self, random_state: Any) -> float:
        """A p-value for B = 0: how often the score image is as long when whole subjects' residuals change sign.

        Each lattice and working correlation gives a length, in standard deviations, and the largest is the statistic.
        """
        problem, eta, groups = self.fits.problem, self.fits.base.eta, self.selection.folds.data.groups
        signs = np.random.default_rng(random_state).choice([-1.0, 1.0], (EFFECT_FLIPS, groups.max() + 1))
        signs[0], largest = 1, np.full(EFFECT_FLIPS, -np.inf)
        for correlation in self.correlations.values():
            for lattice in self.lattices:
                own = Whitened.at(problem, correlation, lattice.compact, eta)
                scores = _sums(groups, own.X * own.y[:, None])
                # The signs go to the groups in the order of their data, so that their labels do not matter.
                scores = scores[np.argsort(np.square(scores).sum(axis=1), kind="stable")]
                lengths = np.square(signs @ scores).sum(axis=1)
                largest = np.maximum(largest, (lengths - lengths.mean()) / (lengths.std() or 1))
        return float(np.mean(largest >= largest[0] - 1e-9))

    def members(self) -> list[Candidate]:
        """The best ridge, and a re-weighted one on the finest bumps, each with its predictions in the folds."""
        finest = next((own for own in self._tuned if own.lattice.width), self.best)
        return [self._plain(self.best), self._reweighted(finest)]

    @cached_property
    def _tuned(self) -> list[Tuned]:
        """Every lattice under the first correlation, or under the second if the best of them clearly gains by it."""
        first, *others = self.correlations
        found = [self._tune(lattice, first) for lattice in self.lattices]
        for name in others:
            held = min(found, key=_loss)
            if (other := self._tune(held.lattice, name)).loss < (1 - self.clear_fall) * held.loss:
                found = [other if own is held.lattice else self._tune(own, name) for own in self.lattices]
        return found

    def _tune(self, lattice: Lattice, name: str) -> Tuned:
        best = best_ridge(self.fits.problem, self.correlations[name], lattice.compact, self.fits.base.eta)
        found = Tuned(lattice, name, *best)
        self.selection.add(lattice.route, self._settings(found, "left-out subjects"), score=found.loss)
        return found

    def _plain(self, tuned: Tuned) -> Candidate:
        """For a model that is not linear, folds also try lower ridges than the linearised one chose."""
        starts = [self.fits.base.eta[train] for train, _ in self.selection.folds.pairs]

        def validated(ridge: float) -> Candidate:
            table, own, held_out = tuned.lattice.compact, tuned._replace(ridge=ridge), []
            for at, (problem, correlation, train, test) in enumerate(self._folds(tuned.correlation)):
                fit = ridge_fit(problem, correlation, table[train], ridge, starts[at])
                starts[at] = fit.eta if problem.allows(fit.eta) else starts[at]
                held_out.append(self._predict(problem, fit, table, test))
            found = {"held_out": np.concatenate(held_out)[:, None], "fit": partial(self._equation, own, False)}
            return self.selection.add(tuned.lattice.route, self._settings(own, "cv"), **found)

        ridges = tuned.ridge / 10 ** (np.arange(1 if self.fits.problem.family.is_linear else 5) / 2)
        return first_best(map(validated, ridges), lambda own: np.log(own.cv_loss), patience=1, tie=0.01)

    def _reweighted(self, tuned: Tuned) -> Candidate:
        held_out, table = [], tuned.lattice.table
        for problem, correlation, train, test in self._folds(tuned.correlation):
            fit = self._reweighted_fit(tuned, problem, correlation, train)
            held_out.append(self._predict(problem, fit, table, test))
        found = {"held_out": np.concatenate(held_out)[:, None], "fit": partial(self._equation, tuned, True)}
        return self.selection.add("re-weighted ridge", self._settings(tuned, "cv"), **found)

    def _reweighted_fit(self, tuned: Tuned, problem: Problem, correlation: Independence, rows: Array) -> RidgeFit:
        """Prior variances that follow the evidence for each region, at the same total."""
        table, eta = tuned.lattice.table[rows], self.fits.base.eta[rows]
        own = Whitened.at(problem, correlation, table, eta)
        smooth = partial(tuned.lattice.smoothed, cells=REWEIGHTING_CELLS)
        # Single precision is enough for weights, and twice as fast.
        principal = Principal.of(own.X)
        principal = replace(principal, values=principal.values.astype("f4"), vectors=principal.vectors.astype("f4"))
        factors = reweighting(principal, own.X, own.y[:, None].astype(np.float32), tuned.ridge, smooth)
        factors = factors**REWEIGHTING_BOLDNESS
        squares = np.einsum("ij,ij->j", own.X, own.X)
        scale = np.sqrt(factors * squares.sum() / (factors @ squares or 1))
        fit = ridge_fit(problem, correlation, table * scale.astype(np.float32), tuned.ridge, eta)
        return fit._replace(coef=fit.coef * scale)

    def _equation(self, tuned: Tuned, is_reweighted: bool) -> Equation:
        """The fit to all rows."""
        problem, correlation, lattice = self.fits.problem, self.correlations[tuned.correlation], tuned.lattice
        if is_reweighted:
            fit = self._reweighted_fit(tuned, problem, correlation, np.arange(len(problem.y)))
        else:
            fit = ridge_fit(problem, correlation, lattice.compact, tuned.ridge, self.fits.base.eta)
            fit = fit._replace(coef=lattice.expanded(fit.coef))
        return self.fits.in_data_units(fit.fixed, lattice.image(fit.coef))

    def _predict(self, fold: Problem, fit: RidgeFit, table: Array, rows: Array) -> Array:
        data, terms = self.fits.problem.data, fold.data.fixed[1] @ fit.fixed
        equation = Equation(terms[:1], fit.coef[None], terms[None, 1:])
        return equation.at(table[rows], data.covariates[rows], data.offset[rows])[:, 0]

    def _folds(self, name: str) -> list[tuple[Problem, Independence, Array, Array]]:
        """Each fold's problem and working correlation, with its rows to train and to test."""
        pairs, correlation = self.selection.folds.pairs, self.correlations[name]
        problems = [self.fits.problem.take(train) for train, _ in pairs]
        return [(own, correlation.on(own.visits), *pair) for own, pair in zip(problems, pairs, strict=True)]

    def _settings(self, tuned: Tuned, criterion: str) -> dict[str, Any]:
        """alpha is in mean voxel variances, as for the low-rank ridge."""
        alpha = tuned.ridge / float(np.mean(self.fits.problem.pearson(self.fits.base.eta)[1] ** 2))
        named = {"penalty": "ridge", "alpha": alpha, "width": tuned.lattice.width, "correlation": tuned.correlation}
        return named | {"criterion": criterion, "df": tuned.df}


def _loss(tuned: Tuned) -> float:
    return tuned.loss


def _sums(groups: Array, lines: Array) -> Array:
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(lines[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))
