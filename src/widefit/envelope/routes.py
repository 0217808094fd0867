"""The ways to an envelope. Each ends in one linear predictor on all p columns, and can be repeated within a fold."""

from dataclasses import replace
from functools import partial

import numpy as np

from widefit.core.data import Data, Equation, in_use
from widefit.core.families import family_named
from widefit.core.ridge_paths import LeastSquares
from widefit.core.selection import Selection
from widefit.core.types import Array
from widefit.envelope import espls, pilot, screens
from widefit.envelope.arguments import INFORMATION_CRITERIA, Arguments
from widefit.envelope.objective import spice
from widefit.envelope.objective.glm import GLM, PRIOR_SPREAD
from widefit.envelope.objective.moments import Moments
from widefit.envelope.objective.responses import with_lasso_residuals
from widefit.envelope.records import EXPONENT, Fit, widened
from widefit.envelope.solvers.search import SCAN_EFFORT, Model
from widefit.envelope.tuning import CrossValidation

# The useless columns that stepwise tests are expected to keep: where the penalty will remove them, and where not.
FALSE_BEFORE_PENALTY, FALSE_COLUMNS = 1.0, 0.1
# In folds, Newton's method ends with a step that promises less than this, which leaves about its square.
LAST_STEP = 0.01
# An envelope of many more dimensions than responses saves little, and its sparse path takes long.
SPARE_DIMENSIONS, MOST_DIMENSIONS = 2, 6


def envelope_model(data: Data, arguments: Arguments, ridge: float = 0.0) -> Model:
    """The sample moments, or SPICE's. S_X|Y has an inverse only if n > p + r, so many responses are reduced."""
    is_spice = arguments.covariance == "spice"
    if not data.family.is_linear:
        return GLM.of(data, ridge, spice.spice_covariance(data) if is_spice else None)
    if is_spice:
        return spice.spice_moments(data)
    room = _room(data, arguments)
    most = max(1, min(room, int(screens.RESPONSE_SHARE * (data.freedom + 1))))
    return Moments.of(data, ridge, None if ridge or data.Y.shape[1] <= room else most)


def _room(data: Data, arguments: Arguments) -> int:
    """How many responses the rows allow. The default criterion wants some degrees of freedom left."""
    n, p = int(data.freedom) + 1, data.X.shape[1]
    return n - 1 - p if arguments.criterion in INFORMATION_CRITERIA else min(n // 2, n - 2 - p)


def mean_alone(data: Data) -> Fit:
    """The envelope of dimension 0, which needs no covariance."""
    none = np.zeros(0, int)
    return widened(espls.fit_dense(envelope_model(data.with_columns(none), Arguments()), 0), none, data.X.shape[1])


def paper(selection: Selection, arguments: Arguments, model: Model) -> Fit:
    """The paper's estimator on all columns."""
    d, criterion, data = arguments.d, arguments.criterion, model.moments.data
    if arguments.support is not None:
        return espls.fit_oracle(model, arguments.support, d, "auto" if criterion == "cv" else criterion)
    folds = CrossValidation(selection, model, partial(envelope_model, arguments=arguments))
    is_sample = data.family.is_linear and arguments.covariance != "spice"
    if criterion == "cv":
        fit = folds.fit(d, arguments.alpha, _exponent(arguments))
    elif arguments.covariance == "spice" and d is None:
        fit = _at_the_dimension_of(folds.fit(None, 0, None), model, arguments)
    elif is_sample and criterion != "auto" and data.Y.shape[1] > _room(data, arguments) and arguments.alpha != 0:
        dense = espls.fit_dense(model, d, criterion)
        fit = _at_the_dimension_of(dense, with_lasso_residuals(model.moments), arguments)
    else:
        fit = by_criterion(model, arguments)
    return pilot.steadied(model.moments, fit) if is_sample and arguments.alpha is None else fit


def _at_the_dimension_of(dense: Fit, model: Model, arguments: Arguments) -> Fit:
    """For an objective that is no likelihood, and so cannot compare dimensions."""
    fit = by_criterion(model, replace(arguments, d=len(dense.components)))
    return replace(fit, trials=dense.trials + fit.trials)


def small_envelope(model: Model, searched: int = 0) -> Fit | None:
    """E-SPLS under the default criterion, or None if the data show no envelope of few dimensions."""
    dense = espls.small_envelope(model, min(len(model.moments.signal) + SPARE_DIMENSIONS, MOST_DIMENSIONS))
    return dense and espls.fit_sparse(model, exponent=None, searched=searched, dense=dense)


def paper_roughly(data: Data, arguments: Arguments, like: Fit) -> Fit:
    """For folds: the paper's estimator at the dimension of `like`, from few starts."""
    return espls.sparse_like(envelope_model(data, arguments), like, arguments.criterion)


def stepwise(data: Data, arguments: Arguments) -> Fit:
    """The paper's estimator on the columns that stepwise tests keep. By default, plain regression if it finds none."""
    problem, p = LeastSquares(data), data.X.shape[1]
    # With one response, a useless column that passed the tests by luck would pass the penalty too.
    is_lax = arguments.tune_the_envelope or problem.Y.shape[1] > 1
    kept = _stepwise(problem, arguments, FALSE_BEFORE_PENALTY if is_lax else FALSE_COLUMNS)[0]
    model = envelope_model(data.with_columns(kept), arguments)
    fit = by_criterion(model, arguments, p) if arguments.tune_the_envelope else small_envelope(model, p)
    return widened(fit, kept, p) if fit else _dense(data, arguments, *_stepwise(problem, arguments, FALSE_COLUMNS))


def stepwise_roughly(problem: LeastSquares, arguments: Arguments) -> Equation:
    """For folds: stricter tests, and then a dense fit from few starts, or a quick regression at full dimension."""
    data, (kept, d) = problem.data, _stepwise(problem, arguments, FALSE_COLUMNS)
    if d < len(kept):
        return _dense(data, arguments, kept, d).equation
    if not data.family.is_linear:
        return _on_directions(problem, kept, np.eye(len(kept)))
    return data.equation(_least_squares(problem, problem.Y, kept), data.adjusted_responses[1].T)


def separate_lists(problem: LeastSquares) -> Equation:
    """Least squares for each of several measurements, on the columns that stepwise tests keep for it alone."""
    data, most = problem.data, int(pilot.KEPT_SHARE * problem.data.n_groups)
    responses = np.hsplit(problem.Y, problem.Y.shape[1])
    coef = [_least_squares(problem, y, screens.stepwise(problem, y, most, 0, FALSE_COLUMNS)[0]) for y in responses]
    return data.equation(np.vstack(coef), data.adjusted_responses[1].T)


def _least_squares(problem: LeastSquares, Y: Array, kept: Array) -> Array:
    """The coefficients (r, p) of some of the problem's responses on its `kept` columns."""
    coef = np.zeros((Y.shape[1], len(problem.units)))
    coef[:, kept] = np.linalg.lstsq(problem.columns[kept].T, Y)[0].T * problem.units[kept]
    return coef


def mean_equation(problem: LeastSquares) -> Equation:
    """The fit of the intercept and the covariates alone."""
    data = problem.data
    fixed = data.adjusted_responses[1].T if data.family.is_linear else problem.likelihood.null.fixed
    return data.equation(np.zeros((len(fixed), data.X.shape[1])), fixed)


def tempered(problem: LeastSquares, fit: Fit) -> tuple[Fit, float]:
    """A classifier on searched columns would be too sure, so it is drawn towards the mean. Also gives the share kept.

    Its effects keep the share of the fall in deviance that luck does not explain (van Houwelingen and le Cessie, 1990).
    Luck gives each kept column its degrees of freedom, and about log p more for being the best of p.
    """
    data, likelihood, equation = problem.data, problem.likelihood, fit.equation
    luck = equation.n_kept * (len(likelihood.contrasts) + np.log(data.X.shape[1]))
    fall = data.count * (likelihood.null.loss - data.shares @ data.deviance(equation.on(data)))
    share = 1 - luck / max(fall, 2 * luck)
    return replace(fit, equation=Equation.mixture([equation, mean_equation(problem)], [share, 1 - share])), share


def linearised(problem: LeastSquares) -> Data:
    """A generalised model's working response as a measurement. For normal X, its envelope is the model's own."""
    data = problem.data
    Y = problem.likelihood.working / np.sqrt(data.shares)[:, None]
    return replace(data, Y=Y, offset=np.zeros(len(data)), family=family_named("gaussian"))


def linearised_roughly(problem: LeastSquares, arguments: Arguments, like: Fit) -> Equation:
    """For folds: a generalised model on the scores of E-SPLS for its working response."""
    components = paper_roughly(linearised(problem), arguments, like).components
    return _on_directions(problem, kept := in_use(components), components[:, kept])


def _on_directions(problem: LeastSquares, kept: Array, directions: Array) -> Equation:
    """A generalised model, under a weak prior, on the scores of the `kept` columns along some directions."""
    data = problem.data
    coef, scores = np.zeros((data.Y.shape[1], data.X.shape[1])), data.adjusted[0][:, kept] @ directions.T
    units = 1 / np.linalg.norm(scores, axis=0)
    scores *= units / np.sqrt(data.shares)[:, None]
    fit = problem.likelihood.fit(scores, 1 / (data.count * PRIOR_SPREAD**2), tolerance=LAST_STEP)
    coef[:, kept] = fit.coef * units @ directions
    return data.equation(coef, fit.fixed)


def _stepwise(problem: LeastSquares, arguments: Arguments, false_columns: float) -> tuple[Array, int]:
    """The kept columns, and a dimension: the given one, the rank of an effect on several measurements, or all."""
    data = problem.data
    most = min(int(pilot.KEPT_SHARE * data.n_groups), arguments.max_features or len(data))
    kept, rank = screens.stepwise(problem, problem.Y, most, arguments.d or 0, false_columns)
    return kept, arguments.d or (rank if data.family.is_linear and rank < data.Y.shape[1] else len(kept))


def _dense(data: Data, arguments: Arguments, kept: Array, d: int) -> Fit:
    return widened(
        espls.dense_at(envelope_model(data.with_columns(kept), arguments), d, effort=0), kept, data.X.shape[1]
    )


def regularised(data: Data, arguments: Arguments, size: int | None, ridge: float) -> Fit:
    """The envelope of S_X + ridge I on a lasso screen of this size, or on all columns. A penalty selects among them."""
    p = data.X.shape[1]
    kept = np.arange(p) if size is None else screens.lasso_screens(LeastSquares(data), [size])[0]
    model = envelope_model(data if size is None else data.with_columns(kept), arguments, ridge)
    if arguments.d is not None and not arguments.alpha and arguments.exponent is None:
        return widened(espls.dense_at(model, arguments.d, effort=SCAN_EFFORT), kept, p)
    # A ridge leaves the objective no likelihood, which the default criterion's tests would need.
    criterion = arguments.criterion if arguments.criterion in INFORMATION_CRITERIA else "bic"
    alpha = 0.0 if arguments.alpha is None and arguments.exponent is None else arguments.alpha
    return widened(by_criterion(model, replace(arguments, criterion=criterion, alpha=alpha)), kept, p)


def by_criterion(model: Model, arguments: Arguments, searched: int = 0) -> Fit:
    """E-SPLS, on columns that were picked from among `searched`, if they were."""
    return espls.fit_sparse(model, arguments.d, arguments.alpha, arguments.criterion, _exponent(arguments), searched)


def _exponent(arguments: Arguments) -> float | None:
    """A given penalty means little beside weights that change, so it fixes the exponent too."""
    return EXPONENT if arguments.exponent is None and arguments.alpha else arguments.exponent
