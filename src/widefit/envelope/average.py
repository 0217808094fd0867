"""The members of the default's average, and the one equation, with any nonlinear terms, that they add up to."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from widefit.core.data import Data, Equation, in_use
from widefit.core.links import LOG
from widefit.core.ridge_paths import Fitter, Metrics, add_ridge_candidates
from widefit.core.selection import Candidate, Selection
from widefit.core.types import Array
from widefit.envelope import candidates, routes
from widefit.envelope.nonlinear import Features, kernels, snv_features

# The calibration slopes that held-out rows choose among. Half of the slope's excess is applied, since it is noisy and
# the folds' fits, on fewer rows, shrink more than the final one.
SLOPES, TRUSTED = np.arange(10, 31) / 20, 0.5
# The dearer members cost as much as all others, and gain only where choosing columns leaves at most this share of the
# loss of a plain ridge, and of a short list.
SELECTIVE = 2 / 3
# Their cost grows with a screen's columns and with the number of responses, so those have limits.
LONGEST_SCREEN, MOST_LISTS = 200, 30


@dataclass
class Members:
    """The candidates on a selection's data. `_features` holds the map and the basis of each nonlinear one."""

    selection: Selection
    positions: Array | None
    _features: dict[Candidate, tuple[Features, Array | None]] = field(default_factory=dict)

    def linear(self, others: dict[str, Fitter], max_features: int | None = None) -> list[Candidate]:
        """The `others`, and then each kind of ridge fit, or else those on at most `max_features` columns."""
        return add_ridge_candidates(self.selection, self._data, self._kinds(max_features), others)

    def selective(self, ridges: list[Candidate], sparse: Candidate) -> list[Candidate]:
        """Dearer members, for a table that shows strong effects of more columns than a short list holds.

        They are a screen of up to half the rows, and a list of its own for each of several responses.
        """
        data, (*_, short, longest) = self._data, candidates.SCREEN_SIZES
        plain = min(own.cv_loss for own in ridges if not {"screen", "step"} & own.settings.keys())
        best = min(own.cv_loss for own in ridges)
        if self.positions is not None or best >= SELECTIVE * plain:
            return []
        if best >= SELECTIVE * sparse.cv_loss and sparse.fit and sparse.fit().n_kept <= short:
            return []
        size = int(min(self.selection.folds.fewest_groups / 2, data.X.shape[1] / 2, LONGEST_SCREEN))
        kinds: dict[str, Metrics] = {"screened": partial(candidates.screened_ridge, sizes=[size])}
        lists: dict[str, Fitter] = {"separate lists": routes.separate_lists}
        is_several = data.family.is_linear and 1 < data.Y.shape[1] <= MOST_LISTS
        if size <= longest and not is_several:
            return []
        return add_ridge_candidates(self.selection, data, kinds if size > longest else {}, lists if is_several else {})

    def nonlinear(self) -> list[Candidate]:
        """For a spectrum, the linear kinds on its SNV, and kernels on that and its derivatives. Else on the columns."""
        data, found = self._data, []
        spread = np.linalg.norm(data.adjusted[0], axis=0)
        units = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        inputs = {"standardised": Features(None, units)}
        if self.positions is not None:
            inputs = {"SNV": (snv := snv_features(data, self.positions))}
            found += self._on(snv, None, {f"SNV {name}": kind for name, kind in self._kinds(None).items()})
            for own in (candidates.Derivative(self.positions, order) for order in candidates.WINDOWS):
                inputs[f"SNV derivative {own.order}"] = snv_features(data, self.positions, own.order, own.window)
            inputs = {name: _balanced(data, features, self.positions, units) for name, features in inputs.items()}
        for name, features in inputs.items():
            for rate, kernel, basis in kernels(data, features):
                found += self._on(kernel, basis, {"kernel": candidates.raw_ridge})
                found[-1].settings |= {"columns": name, "rate": rate}
        return found

    def calibrated(
        self, shares: dict[Candidate, float], average: Candidate, mean: Candidate
    ) -> tuple[Equation, tuple[Features, ...]]:
        """The `average`, with its effects times a `slope`, which it records. Averaged fits tend to shrink too much."""
        assert average.held_out is not None
        assert mean.held_out is not None
        effects = average.held_out - mean.held_out
        centre = np.average(effects, axis=0, weights=self._data.weights[self.selection.folds.rows])
        # Under a log link, a steeper fit would raise the largest predictions exponentially.
        slopes = SLOPES[SLOPES <= 1] if self._data.family.link is LOG else SLOPES
        losses = self.selection.loss(average.held_out + (slopes[:, None, None] - 1) * (effects - centre))
        slope = average.settings["slope"] = 1 + TRUSTED * float(slopes[losses.argmin()] - 1)
        equation, terms = self._combined({own: slope * share for own, share in shares.items()} | {mean: 1 - slope})
        return replace(equation, intercept=equation.intercept + (1 - slope) * centre), terms

    def _combined(self, shares: dict[Candidate, float]) -> tuple[Equation, tuple[Features, ...]]:
        """The members' weighted sum: an equation, and a term for each nonlinear map in use."""
        equations, terms = [], dict[Features, Array]()
        for member, share in shares.items():
            assert member.fit
            equation = member.fit()
            if member in self._features:
                features, basis = self._features[member]
                coef = equation.coef if basis is None else equation.coef @ basis.T
                terms[features] = terms.get(features, 0) + share * coef
                equation = replace(equation, coef=np.zeros((len(coef), self._data.X.shape[1])))
            equations.append(equation)
        fitted = tuple(replace(features, coef=coef) for features, coef in terms.items())
        return Equation.mixture(equations, list(shares.values())), fitted

    @property
    def _data(self) -> Data:
        return self.selection.folds.data

    def _kinds(self, max_features: int | None) -> dict[str, Metrics]:
        rows, p = self.selection.folds.fewest_groups, self._data.X.shape[1]
        if max_features is None:
            return candidates.default_kinds(rows, p, self.positions)
        sizes = sorted({*candidates.screen_sizes(max_features), max_features})
        lasso = [size for size in sizes if size <= rows - 2]
        return {
            "screened": partial(candidates.screened_ridge, sizes=lasso, most=max_features),
            "re-weighted ridge": partial(candidates.short_lists, sizes=sizes),
        }

    def _on(self, features: Features, basis: Array | None, kinds: dict[str, Metrics]) -> list[Candidate]:
        X = features.of(self._data.X)
        found = add_ridge_candidates(self.selection, replace(self._data, X=X if basis is None else X @ basis), kinds)
        self._features |= dict.fromkeys(found, (features, basis))
        return found


def within(most: int, members: list[Candidate]) -> list[Candidate]:
    """The members, best first, that use at most this many columns among them all."""
    taken, used = [], np.zeros(1, bool)
    for member in sorted(members, key=lambda member: member.cv_loss):
        assert member.fit
        if (together := used | in_use(member.fit().coef)).sum() <= most:
            taken.append(member)
            used = together
    return taken


def _balanced(data: Data, features: Features, positions: Array, units: Array) -> Features:
    """For a kernel, each column beside the spectrum counts as much as the whole spectrum."""
    total = np.sqrt(features.of(data.X)[:, np.isfinite(positions)].var(axis=0).sum())
    return replace(features, scale=np.where(np.isnan(positions), total * units, 1.0))
