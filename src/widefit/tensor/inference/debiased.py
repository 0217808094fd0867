"""Intervals for a few terms that hold whatever the rest of the map is, and so after any selection.

The terms are fitted with no penalty, beside a light ridge on the voxels, as the fixed effects of a mixed model whose
random effect is the map. Their variance has two parts: Kauermann and Carroll's sandwich for the noise, and the square
of what the ridge may leave of the map's confounding.
"""

import numpy as np

from widefit.core.inference import Uncertainty, wald
from widefit.core.ridge import Principal
from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.inference.sandwich import Leverage
from widefit.tensor.lattices import lattices_of, with_standardised
from widefit.tensor.ridge import Whitened, best_ridge, independent_fit, left_out_residuals
from widefit.tensor.solver.cache import base_fit
from widefit.tensor.solver.problem import Problem

# The ridge that predicts best leaves too much confounding, since real maps are not random: they follow the same anatomy
# as age does. This share of it keeps the coverage in `studies/run.py image-intervals`.
UNDERSMOOTHING = 0.02


def debiased(
    problem: Problem, correlation: Independence, columns: Array, level: float, adjusts: bool
) -> tuple[Array, Uncertainty]:
    """The estimates and intervals (1 + k + c,) of the intercept, the covariates and further `columns` (rows, c).

    If it `adjusts` for the images, the terms are those at the mean image.
    """
    problem = problem.with_covariates(columns)
    data = problem.data
    if problem.covariates.shape[1] >= problem.visits.count:
        raise ValueError(f"The {len(data)} rows are too few for intervals on {data.covariates.shape[1] + 1} terms.")
    eta = base_fit(problem).eta
    table, ridge = np.zeros((len(data), 0)), 1.0
    if adjusts and problem.summary.variance:
        tables = [
            own.compact for own in with_standardised(lattices_of(problem.images, problem.summary, finest_only=True))
        ]
        found = [best_ridge(problem, correlation, own, eta) for own in tables]
        table, total = tables[found.index(best := min(found))], problem.visits.weights * problem.pearson(eta)[1] ** 2
        # A map that folds cannot see may still confound, so the ridge is at most the table's total variance.
        ridge = min(best.ridge, float(total @ np.square(table).sum(axis=1)))
    own = Whitened.at(problem, correlation, table, _start(problem, table, ridge, eta))
    errors, freedom = _errors(problem, own, UNDERSMOOTHING * ridge)
    estimates = data.fixed[1] @ own.solve(UNDERSMOOTHING * ridge)[1]
    return estimates, wald(estimates, np.where(problem.identified, errors, np.inf), level, freedom)


def _start(problem: Problem, table: Array, ridge: float, eta: Array) -> Array:
    """The linear predictors from which a model that is not linear takes its one step.

    They are those of the tuned ridge, since a light one could let classes separate, and of subjects left out of it,
    since a step from a fit to the same rows overshoots.
    """
    if problem.family.is_linear or not table.size:
        return eta
    eta, independence = independent_fit(problem, table, ridge, eta), Independence(problem.visits)
    own, (residuals, slopes) = Whitened.at(problem, independence, table, eta), problem.pearson(eta)
    left_out = (
        eta + (residuals - left_out_residuals(own, independence, Principal.of(own.X), np.array([ridge]))[1, 0]) / slopes
    )
    return left_out if problem.allows(left_out) else eta


def _errors(problem: Problem, own: Whitened, ridge: float) -> tuple[Array, Array]:
    """The standard errors and degrees of freedom of the terms, in the units of the data."""
    principal, mapping, k = Principal.of(own.X), problem.data.fixed[1], own.basis.shape[1]
    values, scores = principal.values, principal.scores(own.X)
    axes, (kept,) = own.hat(principal, np.array([ridge]))
    # The terms are `influence` @ y, and confounding reaches them through `leak` @ the map.
    overlap = mapping @ own.removed[:, :-1]
    along = principal.scores(own.X, overlap) / (values + ridge)
    influence = mapping @ np.linalg.pinv(own.triangle) @ own.basis.T - along @ scores.T
    leak = overlap - principal.on_columns(own.X, along * values)
    residuals = own.y - axes @ (kept * (own.y @ axes))
    scale = problem.noise(float(own.y @ residuals) / (problem.visits.count - k))
    shifts, sizes = [], []
    for batch in (Leverage.of(axes * np.sqrt(kept), rows) for rows in problem.visits.by_size):
        pulls, plain = influence[:, batch.rows], residuals[batch.rows]
        turned = np.einsum("tsv,svk->tsk", pulls, batch.vectors)
        added = np.einsum("svk,sv->sk", batch.vectors, plain) * (batch.inflation(0.5) - 1)
        shift = np.einsum("tsv,sv->ts", pulls, plain) + np.einsum("tsk,sk->ts", turned, added)
        # What a subject fits alone has no residual, so there the model's variance stands in.
        shifts.append(shift**2 + scale * np.einsum("tsk,sk->ts", turned**2, batch.self_fitted))
        sizes.append(np.square(pulls).sum(axis=2))
    noise, size = np.hstack(shifts).sum(axis=1), np.hstack(sizes)
    if problem.family.has_classes:
        # Classes that nearly separate leave tiny residuals, and so a tiny sandwich.
        noise = np.maximum(noise, size.sum(axis=1))
    # Satterthwaite's degrees of freedom, were each subject's term a chi-square of one.
    freedom = size.sum(axis=1) ** 2 / np.maximum(np.square(size).sum(axis=1), np.finfo(float).tiny)
    variance = noise + scale * np.square(leak).sum(axis=1) / ridge
    return np.sqrt(variance), np.clip(freedom, 1, problem.data.n_groups - 1)
