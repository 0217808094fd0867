"""Which model a table gets: the one that the arguments name, or else the one that held-out rows support.

By default there are three, each simpler than the next: the mean, E-SPLS with its short list of predictors, and an
average of E-SPLS with ridge fits. The simpler one stands unless the next is clearly better.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from widefit.core.data import Data, Equation
from widefit.core.folds import Folds
from widefit.core.ridge import ridge_deviances
from widefit.core.ridge_paths import Fitter, LeastSquares, Metrics, add_ridge_candidates
from widefit.core.selection import Candidate, Selection, first_best
from widefit.core.types import Array
from widefit.envelope import candidates, routes
from widefit.envelope.arguments import EARLY, INFORMATION_CRITERIA, Arguments
from widefit.envelope.average import Members, within
from widefit.envelope.components import components_of
from widefit.envelope.nonlinear import Features
from widefit.envelope.objective.moments import whitened
from widefit.envelope.objective.spice import MOST_SPICE_COLUMNS
from widefit.envelope.pilot import KEPT_SHARE
from widefit.envelope.records import Fit, widened
from widefit.envelope.solvers.search import Model, largest_dimension

# A short list of predictors is worth this share of the held-out loss.
CLEAR_GAIN = 0.03
# A list is worth nothing if the folds agree on less than this share of it.
STABLE = 0.75
# The best of many fits gains by luck. On n groups, luck rarely gives the share LUCK / n, or this many standard errors.
# A list from stepwise tests has the benefit of half that share, since it is the best of many itself.
LUCK, CLEAR_ERRORS = 9.0, 3.0
# Noise lowers the deviance of the likeliest ridge by this much in one or two tables of a hundred.
LIKELIER = 4.0
# Beyond this ratio of eigenvalues, as in spectra, many columns have no sparse reducing subspace to be found.
COLLINEAR_RATIO = 1e5
# A few columns may owe a wide range of eigenvalues to their units alone, and with many rows no range does harm.
FEW_COLUMNS, MANY_ROWS = 30, 2000
# A penalty needs matrices as large as the square of the number of columns, so more than this are screened first.
MOST_PENALISED = 256
# At a given dimension, this many of the best ridge fits are validated again as envelopes.
FINALISTS = 3

COVARIANCES = {"paper": "sample", "stepwise": "sample", "spice": "spice"}


@dataclass(frozen=True)
class Choice:
    """The `fit`, its `route`, the `ridge` added to S_X, any nonlinear `terms`, and its `held_out` predictors if any."""

    fit: Fit
    route: str
    ridge: float = 0.0
    terms: tuple[Features, ...] = ()
    held_out: Array | None = None

    @property
    def covariance(self) -> str:
        """The estimate of S_X that the route uses."""
        return COVARIANCES.get(self.route, "ridge")


@dataclass(frozen=True)
class Policy:
    """The arguments applied to a selection's data, which the selection records."""

    selection: Selection
    arguments: Arguments

    def choose(self) -> Choice:
        """The model."""
        arguments = self.arguments
        if choice := self.without_folds():
            return choice
        if not arguments.tune_the_envelope:
            return self._by_default()
        if arguments.covariance == "ridge" or arguments.alpha is not None or arguments.support is not None:
            return self._regularised()
        if arguments.route == "paper" or arguments.exponent is not None or arguments.criterion in INFORMATION_CRITERIA:
            return self._alone(*self._sparse(), f"E-SPLS was asked for. {arguments.tuning}")
        if arguments.criterion == "cv" or (arguments.d or 0) > KEPT_SHARE * len(self._data):
            return self._regularised()
        return self._at_a_given_dimension()

    def without_folds(self) -> Choice | None:
        """The model, if the arguments name an estimator or no other can be clearly better. The moments suffice."""
        data, arguments = self._data, self.arguments
        if arguments.d == 0 or not (self._n_varying and np.ptp(data.Y - data.offset[:, None], axis=0).any()):
            return self._alone("paper", routes.mean_alone(data), "There was no dimension to fit.")
        if named := self._named():
            found = routes.paper(self.selection, named, routes.envelope_model(data, named))
            route = "spice" if named.covariance == "spice" else "paper"
            return self._alone(route, found, f"The paper's estimator was asked for. {named.tuning}")
        if arguments.covariance == "ridge" or arguments.nonlinear or self._is_dear or self._model is None:
            return None
        if self._paper and arguments.criterion == "cv":
            return self._alone("paper", self._paper, arguments.tuning)
        rule = f"{arguments.tuning} The fit left little more than the noise, so no other was tried."
        if self._paper and self._is_near_the_limit(self._paper, self._model):
            return self._alone("paper", self._paper, rule)
        # With this many rows for each column, even least squares on all of them would be near the limit.
        is_ample = data.X.shape[1] < CLEAR_GAIN * data.freedom and not arguments.tune_the_envelope
        if is_ample and self._is_near_the_limit(self._stepwise, self._model):
            return self._alone("stepwise", self._stepwise, rule)
        return None

    @property
    def _data(self) -> Data:
        return self.selection.folds.data

    @cached_property
    def _n_varying(self) -> int:
        return int(self._data.varying.sum())

    @property
    def _is_dear(self) -> bool:
        """E-SGPLS costs many times all other candidates, so the default fits it only once its stand-in holds up."""
        return not (self._data.family.is_linear or self.arguments.tune_the_envelope)

    def _named(self) -> Arguments | None:
        """The arguments with their covariance settled, if they ask for the paper's estimator on all columns."""
        arguments, p = self.arguments, self._n_varying
        has_inverse = min(self._data.freedom, len(self._data) - 1) > p
        if arguments.covariance == "sample" and not has_inverse:
            raise ValueError(
                f"covariance='sample' needs more than {p + 1} samples for {p} predictors, but X has "
                f"{len(self._data)}. Use covariance='auto', 'ridge' or 'spice'."
            )
        if arguments.covariance != "auto":
            return None if arguments.covariance == "ridge" else arguments
        given = arguments.alpha is not None or arguments.support is not None or arguments.d == self._data.X.shape[1]
        if has_inverse and (given or arguments.route == "paper" or arguments.criterion in INFORMATION_CRITERIA):
            return arguments
        return (
            replace(arguments, covariance="spice") if arguments.route == "paper" and p <= MOST_SPICE_COLUMNS else None
        )

    @property
    def _is_tall(self) -> bool:
        data = self._data
        return data.freedom > 2 * data.X.shape[1] and len(data) > data.X.shape[1] + 1

    @cached_property
    def _model(self) -> Model | None:
        """The paper's model, if the sample covariance is good enough for it."""
        data = self._data
        if not self._is_tall:
            return None
        model = routes.envelope_model(data, self.arguments)
        values, axes = model.moments.values, model.moments.axes
        if len(values) <= FEW_COLUMNS:
            if data.count >= MANY_ROWS:
                return model
            root = axes * np.sqrt(values)[:, None]
            values = np.linalg.svd(root / np.linalg.norm(root, axis=0), compute_uv=False) ** 2
        return model if values[0] < COLLINEAR_RATIO * values[-1] else None

    @cached_property
    def _paper(self) -> Fit | None:
        """The paper's estimator on all columns, where it is worth trying."""
        if self._model is None:
            return None
        if self.arguments.tune_the_envelope:
            return routes.paper(self.selection, self.arguments, self._model)
        fit = routes.small_envelope(self._model)
        return fit if fit and fit.n_kept <= (self.arguments.max_features or np.inf) else None

    @cached_property
    def _stepwise(self) -> Fit:
        return routes.stepwise(self._data, self.arguments)

    def _sparse(self, validated: str = "paper") -> tuple[str, Fit]:
        """E-SPLS on all columns, unless folds judged `stepwise`, or only a stand-in and that fits clearly better."""
        if validated == "stepwise" or not (paper := self._paper):
            return "stepwise", self._stepwise
        if self._is_dear:
            data, stand_in = self._data, routes.stepwise_roughly(LeastSquares(self._data), self.arguments)
            own, other = (data.shares @ data.deviance(fit.on(data)) for fit in (paper, stand_in))
            if own > other * (1 + stand_in.n_kept * np.log(data.count) / data.count):
                return "stepwise", self._stepwise
        return "paper", paper

    def _sparse_roughly(self) -> dict[str, Fitter]:
        """How folds repeat E-SPLS, under its route's name. E-SGPLS may have two stand-ins."""
        data, arguments = self._data, self.arguments
        if not self._is_dear and (like := self._paper) is not None:
            return {"paper": lambda problem: routes.paper_roughly(problem.data, arguments, like).equation}
        stepwise: dict[str, Fitter] = {"stepwise": partial(routes.stepwise_roughly, arguments=arguments)}
        if not (self._is_dear and self._is_tall and data.Y.shape[1] == 1 and self._n_varying <= MOST_PENALISED):
            return stepwise
        like = Policy(Selection(Folds(routes.linearised(LeastSquares(data)))), arguments)._paper
        if like is None or not like.n_kept:
            return stepwise
        return {"paper": partial(routes.linearised_roughly, arguments=arguments, like=like)} | stepwise

    def _is_near_the_limit(self, fit: Fit, model: Model) -> bool:
        """Whether the fit's expected loss is close to the noise that all columns leave, which nothing can beat."""
        data, n, kept, rank = self._data, model.moments.n, fit.n_kept, largest_dimension(model)
        chance = 2 * np.sqrt(2 * max(rank - kept, 0)) / (n - 1 - rank)  # Two standard errors of the losses' ratio.
        if model.separated or (self.arguments.d is None and data.n_groups < len(data)):
            return False
        # A given dimension asks for an envelope, which therefore has the benefit of the doubt.
        margin = CLEAR_GAIN - chance if self.arguments.d is None else 2 * CLEAR_GAIN + chance
        expected = data.shares @ data.deviance(fit.on(data)) * (n + kept) / (n - 1 - kept)
        return bool(expected <= (1 + margin) * model.unexplained * n / (n - 1 - rank))

    def _is_clearly_better(
        self, challenger: Candidate, holder: Candidate, gain: float = CLEAR_GAIN, luck: float = LUCK / 2
    ) -> bool:
        """A few wild predictions swell a standard error, and many responses dilute a share, so either test will do."""
        is_better = partial(self.selection.clearly_better, challenger, holder)
        return is_better(max(gain, luck / (self._data.n_groups + luck)), 0) or is_better(gain, CLEAR_ERRORS)

    def _by_default(self) -> Choice:
        selection, most, stand_ins = self.selection, self.arguments.max_features, self._sparse_roughly()
        members = Members(selection, self.arguments.positions)
        mean, *found = members.linear({"mean": routes.mean_equation} | stand_ins, most)
        lists, ridges = found[: len(stand_ins)], found[len(stand_ins) :]
        sparse = lists[-1] if self._is_clearly_better(lists[-1], lists[0]) else lists[0]
        ridges += [] if most else members.selective(ridges, sparse)
        ridges += members.nonlinear() if self.arguments.nonlinear else []
        if not self._is_dear and (paper := self._paper) is not None:
            sparse.fit = lambda: paper.equation
        best, shares = selection.average(within(most, [sparse, *ridges]) if most else [sparse, *ridges])
        words = "weighted average of the candidates" + (f" on at most {most} predictors" if most else "")
        verdict = self._against_the_list(best, sparse)
        # On all columns, E-SPLS has faced the mean already, by its criterion.
        is_tested = sparse.route == "paper" and not verdict and sparse.settings["stability"] > STABLE
        is_better = any(self._is_clearly_better(own, mean, 0.0, LUCK) for own in (best, sparse))
        if not (is_tested or is_better or (best.cv_loss < mean.cv_loss and self._shows_an_effect())):
            rule = "No candidate predicted held-out rows clearly better than the model without predictors."
            return self._alone("paper", routes.mean_alone(self._data), rule, mean)
        if not verdict:
            route, fit = self._sparse(sparse.route)
            # A few columns often separate a few labels by luck, and then have no estimate.
            if most or not (fit.separated and self._data.family.has_classes):
                rule = f"On held-out rows the {words} was not clearly better than E-SPLS. {self.arguments.tuning}"
                if route == "stepwise" and fit.n_kept and self._data.family.has_classes:
                    fit, share = routes.tempered(LeastSquares(self._data), fit)
                    rule += f" Its coefficients were multiplied by {share:.3g}, to allow for the search among columns."
                return self._alone(route, fit, rule, sparse)
            verdict = "preferred to E-SPLS, which separated the classes"
        selection.decide(shares, f"On held-out rows the {words} was {verdict}.")
        equation, terms = members.calibrated(shares, best, mean)
        if (slope := best.settings["slope"]) != 1:
            selection.rule += f" Its coefficients were multiplied by {slope:.3g}, to calibrate it on those rows."
        return Choice(self._as_fit(equation, terms), "screened" if most else "average", 0.0, terms, best.held_out)

    def _shows_an_effect(self) -> bool:
        """Whether ridge regression is far likelier than the mean. Many small effects show better so than in folds."""
        data = self._data
        if data.n_groups < len(data) or np.ptp(data.weights):
            return False
        problem = LeastSquares(data)
        metric, freedom = problem.standardised(), len(data) - data.fixed[0].shape[1]
        deviances = ridge_deviances(metric.principal, metric.X, whitened(problem.Y), freedom).sum(axis=1)
        return bool(deviances[0] - deviances.min() > LIKELIER)

    def _against_the_list(self, average: Candidate, sparse: Candidate) -> str | None:
        """In words, how the average beats the list of E-SPLS, if it does."""
        if not sparse.settings["stability"] > STABLE:
            return "better than E-SPLS, whose list changed between folds" if average.cv_loss < sparse.cv_loss else None
        luck = LUCK if sparse.route == "paper" else LUCK / 2
        return "clearly better than E-SPLS" if self._is_clearly_better(average, sparse, luck=luck) else None

    def _at_a_given_dimension(self) -> Choice:
        (sparse,) = add_ridge_candidates(self.selection, self._data, {}, self._sparse_roughly())
        best, choose = self._best_regularised()
        if self._is_clearly_better(best, sparse):
            return choose()
        return self._alone(
            *self._sparse(), f"No ridge did clearly better on held-out rows. {self.arguments.tuning}", sparse
        )

    def _regularised(self) -> Choice:
        if (support := self.arguments.support) is None:
            return self._best_regularised()[1]()
        kept, selection = np.flatnonzero(support), self.selection
        narrow = replace(selection, folds=replace(selection.folds, data=self._data.with_columns(kept)))
        choice = Policy(narrow, replace(self.arguments, support=None, alpha=0.0))._regularised()
        selection.rule = narrow.rule
        return replace(choice, fit=widened(choice.fit, kept, len(support)))

    def _best_regularised(self) -> tuple[Candidate, Callable[[], Choice]]:
        """The best envelope of S_X + ridge I, on a screen or on all columns, and how to choose it.

        At full dimension that is ridge regression, whose held-out losses therefore pick the screen and the ridge.
        """
        selection, arguments, p = self.selection, self.arguments, self._data.X.shape[1]
        rows, is_sparse = selection.folds.fewest_groups, arguments.alpha or arguments.exponent
        sizes = [] if arguments.alpha == 0 else candidates.screen_sizes(min(rows - 2, p - 1), arguments.d or 1)
        kinds: dict[str, Metrics] = {"screened": partial(candidates.screened_ridge, sizes=sizes, standardised=False)}
        if not (is_sparse and sizes and p > MOST_PENALISED):
            kinds["ridge"] = candidates.raw_ridge
        found = sorted(add_ridge_candidates(selection, self._data, kinds), key=lambda candidate: candidate.cv_loss)
        if arguments.d is not None:
            found = [self._as_envelope(candidate) for candidate in found[:FINALISTS]]
        best = first_best(found, lambda candidate: candidate.cv_loss)

        def choose() -> Choice:
            assert best.fit
            fit = best.fit()
            if arguments.d is None:
                is_plain = not is_sparse and arguments.criterion not in INFORMATION_CRITERIA
                fit = self._as_fit(fit) if is_plain else self._envelope_like(best)(self._data)
            choice = self._alone(best.route, fit, "Held-out rows chose the ridge and any screen.", best)
            return replace(choice, ridge=float(best.settings["ridge"]))

        return best, choose

    def _envelope_like(self, ridge_fit: Candidate) -> Callable[[Data], Fit]:
        assert ridge_fit.fit
        ridge_fit.fit()
        size, ridge = ridge_fit.settings.get("screen"), ridge_fit.settings["ridge"] * self._data.family.precision
        return partial(routes.regularised, arguments=self.arguments, size=size, ridge=ridge)

    def _as_envelope(self, ridge_fit: Candidate) -> Candidate:
        envelope, settings = self._envelope_like(ridge_fit), ridge_fit.settings | {"n_components": self.arguments.d}
        return self.selection.cross_validate(ridge_fit.route, lambda data: [(dict(settings), envelope(data))])[0]

    def _as_fit(self, equation: Equation, terms: tuple[Features, ...] = ()) -> Fit:
        """An equation that is no envelope. Nonlinear terms lend their nearest linear direction to the components."""
        data, coef = self._data, equation.coef
        if terms:
            added = data.adjust(sum(term.predictor(data.X) for term in terms))[0].T @ data.adjusted[0]  # type: ignore[arg-type]
            coef = coef + added / np.square(data.adjusted[0]).sum()
        return Fit(equation, components_of(data, coef), np.nan, 0.0, np.zeros(coef.shape[1]), 1, True)

    def _alone(self, route: str, fit: Fit, rule: str, validated: Candidate | None = None) -> Choice:
        """Record one fit, with what its own tuning tried, as the whole model."""
        selection = self.selection
        for trial in fit.trials:
            settings = trial._asdict()
            selection.add(route, settings, score=settings.pop("score"))
        final = validated or selection.add(route)
        shape = {"n_components": len(fit.components), "n_kept": fit.n_kept, "alpha": fit.alpha}
        final.route = final.route if final.route == "mean" else route
        final.settings |= shape | {"stage": "final", "exponent": fit.exponent, "objective": fit.objective}
        if fit.trials and fit.trials[-1].stage == EARLY:
            rule += " The minimum was far from ridge regression, so a descent from SIMPLS was stopped early."
        selection.decide({final: 1.0}, rule)
        return Choice(fit, route, held_out=final.held_out)
