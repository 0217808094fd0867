"""Which route to take: the one that the arguments name, or else the one that predicts held-out rows best.

Cross-validation alone keeps too many columns, so a sparse fit chosen by its criterion wins unless it is clearly worse.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from widefit.core.folds import CLEAR_GAIN, Fold, HeldOut, make_folds
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.envelope import ridge, routes
from widefit.envelope.linear import Fit
from widefit.envelope.models import Model, largest_dimension, moments_of
from widefit.envelope.objective.glm import GLM
from widefit.envelope.objective.moments import varies
from widefit.envelope.objective.responses import Gaussian
from widefit.envelope.ridge import Response, Setting
from widefit.envelope.routes import Outcome, Request

# One round of folds is erratic on small tables. Rounds are repeated until about this many rows were held out.
HELD_OUT_ROWS = 600
MOST_REPEATS = 3
# Above this many cells, the lasso paths cost too much to repeat.
MOST_REPEATED_CELLS = 3_000_000
# Beyond this ratio of eigenvalues, as in spectra, many columns have no sparse reducing subspace to be found.
COLLINEAR = 1e5
# With few columns and many rows the paper's estimator is tried in any case, since it needs only the moments.
FEW_COLUMNS, MANY_ROWS = 30, 2000
# Columns whose standard deviations differ by this factor are probably in different units.
MIXED_UNITS = 30
# A class label says little, so a few columns often fit by luck. A smaller screen must win by this many errors.
CLASS_ERRORS = 2.0

Route = Callable[[Array, Response], Outcome]


@dataclass(frozen=True)
class Choice:
    """The winning route's fit, its estimate of S_X with the kappa added, and a `table` of all that was tried.

    The fit is to the columns divided by `x_scale`.
    """

    fit: Fit
    route: str
    covariance: str
    ridge: float
    table: pd.DataFrame
    x_scale: Array | float


def choose(X: Array, response: Response, request: Request) -> Choice:
    """Fit X (n, p)."""
    n = len(X)
    if request.d is not None and request.d >= max(n, 1) > 1:
        raise ValueError(f"n_components={request.d} is more than {n} samples allow. Use at most {n - 1}, or 'auto'.")
    response, spread = _standardised(response)
    repeats = 1 if X.size > MOST_REPEATED_CELLS else min(MOST_REPEATS, -(-HELD_OUT_ROWS // n))
    folds = make_folds(request.cv, n, request.groups, request.classes, repeats, request.random_state)
    contest = Contest(X, response, request, folds)
    return _choice(contest, contest.winner(), spread)


def choose_by_moments(X: Array, response: Gaussian, request: Request) -> Choice | None:
    """What `choose` gives for the tall table that these rows stand for, or None if it would have to hold rows out."""
    standard, spread = _standardised(response)
    contest = Contest(X, standard, request, [])
    outcome = contest.named() or contest.unrivalled()
    return _choice(contest, outcome, spread) if outcome else None


def _standardised(response: Response) -> tuple[Response, Array]:
    """Continuous responses over their spread (r,), so that each counts alike in held-out errors."""
    if not isinstance(response, Gaussian):
        return response, np.ones(response.Y.shape[1])
    spread = np.where(varies(response.Y), response.Y.std(axis=0), 1.0)
    return replace(response, Y=response.Y / spread), spread


def _choice(contest: "Contest", outcome: Outcome, spread: Array) -> Choice:
    fit = replace(outcome.fit, coef=outcome.fit.coef * spread[:, None], intercept=outcome.fit.intercept * spread)
    return Choice(fit, outcome.route, outcome.covariance, outcome.ridge, contest.table(outcome), outcome.x_scale)


@dataclass
class Contest:
    """The routes on one data set and one list of folds. `rows` records each candidate tried."""

    X: Array
    response: Response
    request: Request
    folds: list[Fold]
    rows: list[dict[str, Any]] = field(default_factory=list)

    def winner(self) -> Outcome:
        """The outcome that the arguments, or else the evidence, lead to."""
        request = self.request
        if outcome := self.named():
            return outcome
        if request.support is not None:
            narrow = replace(self, X=self.X[:, request.support], request=replace(request, support=None, alpha=0.0))
            return routes.on_support(narrow._regularised(), request.support)
        if request.covariance == "ridge" or request.alpha is not None:
            return self._regularised()
        return self.unrivalled() or self._by_evidence()

    def named(self) -> Outcome | None:
        """The mean alone or the paper's estimator, if the arguments ask for it."""
        (n, p), request = self.X.shape, self.request
        has_inverse = n > np.count_nonzero(varies(self.X)) + 1
        if request.covariance == "sample" and not has_inverse:
            raise ValueError(
                f"covariance='sample' needs more than {p + 1} samples for {p} predictors, but X has {n}. "
                "Use covariance='auto', 'ridge' or 'spice'."
            )
        names_the_paper = (
            request.alpha is not None
            or request.support is not None
            or request.criterion in ("bic", "aic", "lrt")
            or request.d == p
        )
        if request.d == 0 or not varies(self.response.Y).any() or not varies(self.X).any():
            return self._noted(routes.mean_alone(self.X, self.response))
        if request.covariance in ("sample", "spice") or (
            request.covariance == "auto" and has_inverse and names_the_paper
        ):
            return self._noted(routes.paper(self.X, self.response, request, self.folds))
        return None

    def unrivalled(self) -> Outcome | None:
        """The paper's estimator, if no other route can be clearly better."""
        if self._paper is None:
            return None
        outcome, model = self._paper
        return outcome if self._is_near_the_limit(outcome.fit, model) else None

    def table(self, winner: Outcome) -> pd.DataFrame:
        """A row for each candidate. The last is the model returned."""
        final = self._row(winner, "final") | {"objective": winner.fit.objective}
        columns = ["route", "stage", "n_components", "n_kept", "alpha", "exponent", "ridge", "objective", "score"]
        rows = [*self.rows, final]
        table = {name: [row.get(name, np.nan) for row in rows] for name in [*columns, "cv_loss"]}
        return pd.DataFrame(table | {"chosen": np.arange(len(rows)) == len(self.rows)})

    @cached_property
    def _paper(self) -> tuple[Outcome, Model] | None:
        """The paper's estimator and its model, if the sample covariance is good enough for it."""
        X, response, request = self.X, self.response, self.request
        if len(X) < 2 * X.shape[1] + 2 or not _is_well_conditioned(model := routes.paper_model(X, response, request)):
            return None
        return self._noted(routes.paper(X, response, request, self.folds, model)), model

    def _by_evidence(self) -> Outcome:
        X, response, request = self.X, self.response, self.request
        if self._paper is not None:
            sparse = self._paper[0]
            repeat: Route = partial(routes.paper_roughly, request=request, like=sparse.fit)
        elif request.criterion == "cv" or (request.d or 0) > routes.STEPWISE_SHARE * len(X):
            return self._regularised()
        else:
            sparse = self._noted(routes.stepwise(X, response, request))
            repeat = partial(routes.stepwise_roughly, request=request, like=sparse.fit)
        best, losses = sparse, self._held_out(sparse, repeat)
        for contest, x_scale in self._in_each_unit():
            if self._judge.clearly_better(contest._ridge_losses[contest._best_on_grid()], losses):
                rival, rival_losses = contest._best_regularised()
                if self._judge.clearly_better(rival_losses, losses):
                    best, losses = replace(rival, x_scale=x_scale), rival_losses
        return best

    def _in_each_unit(self) -> Iterator[tuple["Contest", Array | float]]:
        """This contest and, if a ridge would all but silence some columns, one on standardised columns too."""
        yield self, 1.0
        spread, varying = self.X.std(axis=0), varies(self.X)
        low, high = np.quantile(spread[varying], [0.02, 0.98])
        if high > MIXED_UNITS * low:
            x_scale, contest = np.where(varying, spread, 1.0), replace(self, rows=[])
            contest.X = self.X / x_scale
            yield contest, x_scale
            self.rows += [row | {"stage": f"standardised {row['stage']}"} for row in contest.rows]

    def _is_near_the_limit(self, fit: Fit, model: Model) -> bool:
        """Whether no route can be clearly better, since the fit's expected loss is near the full model's noise."""
        n, kept = moments_of(model).n, fit.n_kept
        if isinstance(model, GLM):
            if model.separated:
                return False
            least = model.objective.full.fit.loss
        else:
            least = self.response.Y.var(axis=0).sum() - (np.square(model.cross) / model.values).sum()
        loss = self.response.deviance(self.X @ fit.coef.T + fit.intercept).mean()
        rank = largest_dimension(model)
        chance = 2 * np.sqrt(2 * max(rank - kept, 0)) / (n - 1 - rank)  # Two standard errors of the losses' ratio.
        return loss * (n + kept) / (n - 1 - kept) <= (1 + CLEAR_GAIN + chance) * least * n / (n - 1 - rank)

    def _regularised(self) -> Outcome:
        return self._best_regularised()[0]

    def _best_regularised(self) -> tuple[Outcome, Array]:
        """The ridge or screened fit, and each row's held-out loss.

        A given dimension may be too small to match ridge regression, so then the finalists are validated themselves.
        """
        losses, request = self._ridge_losses, self.request

        def route(size: int, share: int) -> Route:
            setting = Setting(self._grid.sizes[size], self._grid.shares[share])
            return partial(
                routes.regularised, request=request, setting=setting, held_out_loss=losses[size, share].mean()
            )

        best = self._best_on_grid()
        if request.d is None:
            return route(*best)(self.X, self.response), losses[best]
        sizes = sorted({best[0], *range(len(losses) - 1, -1, -3)})
        finalists = []
        for size in sizes:
            finalist = route(size, int(losses[size].mean(axis=-1).argmin()))
            outcome = finalist(self.X, self.response)
            finalists.append((outcome, self._held_out(outcome, finalist)))
        return min(finalists, key=lambda finalist: finalist[1].mean())

    @cached_property
    def _grid(self) -> ridge.Grid:
        request, rows = self.request, min(len(train) for train, _ in self.folds)
        sizes = [] if request.alpha == 0 else ridge.screen_sizes(rows, self.X.shape[1], request.d or 1)
        return ridge.Grid(self.X, self.response, [*sizes, None])

    @cached_property
    def _ridge_losses(self) -> Array:
        """Each row's held-out loss (sizes, shares, rows) under ridge regression."""
        losses = self._over_folds(self._grid.losses, "Ridge and screens")
        for size, means in zip(self._grid.sizes, losses.mean(axis=-1), strict=True):
            row = {"route": "screened" if size else "ridge", "stage": "grid", "n_kept": size or self.X.shape[1]}
            self.rows += [row | {"ridge": s, "cv_loss": m} for s, m in zip(self._grid.shares, means, strict=True)]
        return losses

    def _best_on_grid(self) -> tuple[int, int]:
        """The size and share of least loss. A screen is the simpler model, so all columns must be clearly better."""
        losses = self._ridge_losses
        shares = losses.mean(axis=-1).argmin(axis=1)
        best = losses[np.arange(len(losses)), shares]
        size = len(best) - 1
        if size:
            screen = self._best_screen(best[:-1])
            too_wide_to_penalise = self.request.alpha and self.X.shape[1] > ridge.LARGEST_SCREEN
            if too_wide_to_penalise or not self._judge.clearly_better(best[-1], best[screen]):
                size = screen
        return size, int(shares[size])

    def _best_screen(self, losses: Array) -> int:
        """Which screen to take, given their losses (sizes, rows). Neighbouring sizes steady each other's."""
        logs = np.log(losses.mean(axis=1) + np.finfo(float).tiny)
        if self.request.classes is None:
            return int(ndimage.gaussian_filter1d(logs, 1.0, mode="nearest").argmin())
        least = losses[logs.argmin()]
        return max(i for i, own in enumerate(losses) if not self._judge.clearly_better(least, own, CLASS_ERRORS))

    def _held_out(self, outcome: Outcome, route: Route) -> Array:
        """Each row's loss when the route is repeated without it."""

        def losses(fold: Fold) -> Array:
            train, test = fold
            fit = route(self.X[train], self.response.take(train)).fit
            return self.response.take(test).deviance(self.X[test] @ fit.coef.T + fit.intercept)

        found = self._over_folds(losses, f"The {outcome.route} route")
        self.rows.append(self._row(outcome, "validation") | {"cv_loss": found.mean()})
        return found

    def _over_folds(self, losses: Callable[[Fold], Array], label: str) -> Array:
        return self._judge.by_row(Workers(self.request.n_jobs, self.request.verbose).map(losses, self.folds, label))

    @cached_property
    def _judge(self) -> HeldOut:
        return HeldOut.of(self.folds, self.request.groups, len(self.X))

    def _noted(self, outcome: Outcome) -> Outcome:
        self.rows += [candidate._asdict() | {"route": outcome.route} for candidate in outcome.fit.candidates]
        return outcome

    @staticmethod
    def _row(outcome: Outcome, stage: str) -> dict[str, Any]:
        fit = outcome.fit
        shape = {"n_components": len(fit.components), "n_kept": fit.n_kept}
        return {"route": outcome.route, "stage": stage, "alpha": fit.alpha, "exponent": fit.exponent} | shape


def _is_well_conditioned(model: Model) -> bool:
    """A few columns may owe a wide range of eigenvalues to their units alone, which does no harm."""
    values, axes = moments_of(model).values, moments_of(model).axes
    if len(values) <= FEW_COLUMNS:
        if moments_of(model).n >= MANY_ROWS:
            return True
        root = axes * np.sqrt(values)[:, None]
        values = np.linalg.svd(root / np.linalg.norm(root, axis=0), compute_uv=False) ** 2
    return bool(values[0] < COLLINEAR * values[-1])
