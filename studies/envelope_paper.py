"""Appendix D of the supplement to Zhu and Su (2020). "Paper" columns are copied from it; all others are computed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from envelope_designs import ACTIVE, OLS_ERROR, clear_sample, correlated_design, violated_design
from harness import Record, Run, Table, relative_error, selection_rates
from sklearn.linear_model import LinearRegression
from sklearn.utils import Bunch

from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor, SparsePLS
from widefit.datasets import make_envelope

FIGURE_1 = {"SM": 0.073, "SMA": 0.032, "EMA": 0.014, "EMO": 0.007}
FIGURE_2 = {"OLS": OLS_ERROR, "SIMPLS": 4.51, "SPLS": 4.72, "E-SPLS": 4.19}
TABLE_1 = {
    "SPLS": [44.0, 70.7, 74.0, 78.7, 82.6, 86.2, 90.5, 93.7, 97.7, 100],
    "E-SPLS": [96.2, 91.9, 92.4, 95.2, 96.0, 97.6, 97.3, 98.4, 99.7, 100],
}
RESPONSES = [1, 5, 10, 20, 40, 60, 80, 100]
# By the number of predictors: Tables 2 and 3, and the relative errors at r = 100 of Figures 4 and 6.
TABLES_2_3 = {
    10: {
        "TPR": {
            "SPLS": [31.3, 49.5, 57.2, 51.0, 47.5, 34.2, 39.2, 32.0],
            "E-SPLS": [96.8, 100, 100, 99.9, 99.5, 99.6, 99.9, 100],
        },
        "TNR": {
            "SPLS": [74.2, 63.3, 50.9, 44.3, 37.7, 45.2, 37.3, 40.5],
            "E-SPLS": [47.1, 98.0, 98.9, 100, 99.8, 99.9, 99.6, 99.6],
        },
        "exact": {"SPLS": [0] * 8, "E-SPLS": [30.5, 92.0, 95.0, 99.5, 96.5, 97.5, 98.0, 98.5]},
    },
    60: {
        "TPR": {
            "SPLS": [34.3, 63.7, 65.2, 60.8, 54.5, 47.9, 46.8, 44.2],
            "E-SPLS": [95.7, 100, 100, 100, 99.9, 99.8, 99.8, 99.7],
        },
        "TNR": {
            "SPLS": [60.82, 42.99, 42.07, 44.48, 49.76, 49.04, 50.44, 48.97],
            "E-SPLS": [87.95, 99.80, 99.84, 99.56, 98.15, 96.76, 97.29, 97.78],
        },
        "exact": {"SPLS": [0] * 8, "E-SPLS": [0.5, 89.5, 91.5, 77.5, 33.5, 16.5, 18.0, 31.5]},
    },
}
FIGURES_4_6 = {
    10: {"SIMPLS": 0.943, "SPLS": 0.991, "E-SPLS": 0.485},
    60: {"SIMPLS": 0.989, "SPLS": 1.001, "E-SPLS": 0.297},
}
SIZES = [100, 200, 300, 400, 500, 1000]
TABLE_4 = {
    "TPR": [94.7, 98.8, 99.4, 100, 100, 100],
    "TNR": [99.1, 99.8, 99.5, 100, 100, 100],
    "exact": [76.0, 95.5, 98.0, 100, 100, 100],
}


def paper_estimator(d: int | str, wide: bool = False) -> EnvelopePLSRegressor:
    """Appendix A tunes by BIC, and under SPICE by cross-validation."""
    return EnvelopePLSRegressor(d, criterion="cv" if wide else "bic", covariance="spice" if wide else "sample")


def measured(model: Any, data: Bunch) -> Record:
    """A fit's errors, and how well it found the active predictors."""
    errors = {"error": np.linalg.norm(model.coef_ - data.coef), "relative": relative_error(model.coef_, data.coef)}
    return errors | selection_rates(model.support_, np.atleast_2d(data.coef).any(axis=0))


def _published(columns: dict[str, list[float]], rows: list[int]) -> dict[str, dict[int, float]]:
    return {f"Paper: {name}": dict(zip(rows, values, strict=True)) for name, values in columns.items()}


def _efficiency(run: Run, seed: int, n: int) -> Iterator[Record]:
    design, _ = correlated_design()
    X, Y = design.draw(n, seed)
    models = {
        "SM": (LinearRegression(), X),
        "SMA": (LinearRegression(), X[:, :ACTIVE]),
        "EMA": (EnvelopePLSRegressor(2, 0, covariance="sample"), X[:, :ACTIVE]),
        "EMO": (EnvelopePLSRegressor(2, support=np.arange(ACTIVE)), X),
        "E-SPLS": (paper_estimator(2), X),
        "Default": (EnvelopePLSRegressor(), X),
    }
    for method, (model, columns) in models.items():
        errors = run.fit(model, columns, Y).coef_[:, :ACTIVE] - design.coef[:, :ACTIVE]
        yield {"method": method, "squared": n * np.mean(errors**2)}


def efficiency(run: Run) -> Iterator[Table]:
    """D.1: inactive predictors cost least squares precision, and lend it to the envelope.

    SM is least squares on all predictors, and SMA on the active ones. EMA is the envelope on those, and EMO the oracle
    envelope. The paper shows one coefficient's deviation and we average over all, so only the ratios compare.
    """
    results = run.simulate(_efficiency, (100, 15), n=run.pick([20, 40, 60, 80, 100, 150, 200], [200]))
    title = "Figure 1: sqrt(n) x root mean squared error of the active coefficients"
    yield Table.of(title, results, ["n"], "squared", plotted=True).root()
    ours, paper = pd.Series(correlated_design()[1]) ** 0.5, pd.Series(FIGURE_1)
    limits = {"Paper": paper, "Our draw": ours, "Paper / SMA": paper / paper.SMA, "Our draw / SMA": ours / ours.SMA}
    yield Table("Asymptotic standard deviations", pd.DataFrame(limits).rename_axis("method"))


def _violation(run: Run, seed: int, d: int | str) -> Iterator[Record]:
    design = violated_design(20)
    X, Y = design.draw(20, seed)
    if d == "auto":
        models = {"OLS": LinearRegression(), "Default": EnvelopePLSRegressor()}
    else:
        models = {"SIMPLS": SIMPLS(d), "SPLS": SparsePLS(d), "E-SPLS": paper_estimator(d)}
    for method, model in models.items():
        coef = run.fit(model, X, Y).coef_
        yield {"method": method, "error": np.linalg.norm(coef - design.coef), "TPR": 100 * coef.any(axis=0).mean()}


def violation(run: Run) -> Iterator[Table]:
    """D.2: no envelope, no sparsity, and 20 rows for 10 predictors."""
    dimensions, counts = list(range(1, 11)), (100, 4)
    given = run.simulate(_violation, counts, d=run.pick(dimensions, [1, 2, 10]))
    errors = Table.of("Figure 2: error of the coefficients", given, ["d"], "error", plotted=True)
    yield errors
    best = given[given["d"] == given["method"].map(errors.mean.idxmin())]
    results = pd.concat([best, run.simulate(_violation, counts, d=["auto"])])
    yield Table.of_measures("At each method's best d", results, ["method"], ["error"]).beside({"Paper": FIGURE_2})
    sparse = given[given["method"] != "SIMPLS"]
    yield Table.of("Table 1: predictors kept, %", sparse, ["d"], "TPR").beside(_published(TABLE_1, dimensions))


def _responses(run: Run, seed: int, p: int, r: int) -> Iterator[Record]:
    n = 40
    data = make_envelope(n, p, r, noise=1.0 if p > n else 2.0, random_state=seed)
    models = {"SPLS": SparsePLS(2), "E-SPLS": paper_estimator(2, wide=p > n), "Default": EnvelopePLSRegressor()}
    for method, model in {"SIMPLS": SIMPLS(2), **models}.items():
        yield {"method": method, **measured(run.fit(model, data.data, data.target), data)}
    known = LinearRegression().fit(data.data @ data.components.T, data.target).coef_ @ data.components
    yield {"method": "Known envelope", "relative": relative_error(known, data.coef)}


def responses(p: int, counts: tuple[int, int], run: Run) -> Iterator[Table]:
    """D.3: ever more responses on 40 rows, with fresh parameters in each replicate.

    TPR is the share of the active predictors kept, and TNR that of the others dropped. Least squares on the known
    envelope's scores shows how much error is left once the envelope is found.
    """
    results = run.simulate(_responses, counts, p=[p], r=run.pick(RESPONSES, [10]))
    yield Table.of("Error of the coefficients", results, ["r"], "error")
    published = {f"Paper: {name}": {100: value} for name, value in FIGURES_4_6[p].items()}
    yield Table.of("Relative error", results, ["r"], "relative", plotted=p == 10).beside(published)
    sparse = results[results["method"] != "SIMPLS"]
    for rate, columns in TABLES_2_3[p].items():
        yield Table.of(f"Support: {rate}, %", sparse, ["r"], rate).beside(_published(columns, RESPONSES))


def _probit(run: Run, seed: int, n: int) -> Iterator[Record]:
    fixed = clear_sample(n, seed, 1, 1, "binomial", "probit")
    fresh = make_envelope(n, 10, 1, 1, family="binomial", link="probit", random_state=seed)
    active, model = fixed.coef != 0, partial(EnvelopePLSClassifier, link="probit")
    models = {
        "Probit": model(10, 0, covariance="sample"),
        "Oracle": model(1, support=active),
        "E-SGPLS": model(1, criterion="bic", covariance="sample"),
        "Default": model(),
    }
    for method, fitted in models.items():
        errors = (run.fit(fitted, fixed.data, fixed.target).coef_ - fixed.coef)[active]
        yield {"method": method, "squared": np.mean(errors**2), **measured(fitted, fixed)}
    for method in ("E-SGPLS", "Default"):
        yield {"method": f"{method}, fresh", **measured(run.fit(models[method], fresh.data, fresh.target), fresh)}


def probit(run: Run) -> Iterator[Table]:
    """D.4, whose design is not published. Ours is D.3 with one component and a linear predictor of spread 2.

    Its fixed draw has no small loading. Fresh draws often have one that is too near 0 to detect.
    """
    results = run.simulate(_probit, (50, 4), n=run.pick(SIZES, [400]))
    title = "Figure 7: root mean squared error of the active coefficients"
    yield Table.of(title, results, ["n"], "squared").root()
    sparse = results[~results["method"].isin(["Probit", "Oracle"])]
    for rate, values in TABLE_4.items():
        yield Table.of(f"Table 4: {rate}, %", sparse, ["n"], rate).beside(_published({"E-SGPLS": values}, SIZES))


STUDIES = {
    "d1": efficiency,
    "d2": violation,
    "d3": partial(responses, 10, (200, 4)),
    "d3-wide": partial(responses, 60, (50, 2)),
    "d4": probit,
}
