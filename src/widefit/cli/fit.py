"""`widefit fit`: read the table, say what was taken as what, fit, and write the results."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import widefit
from widefit.cli.inputs import numeric_frame, read_scans
from widefit.cli.layout import Layout
from widefit.cli.messages import abridged, say, shown_warnings
from widefit.cli.options import EnvelopeOptions, TensorOptions
from widefit.core.checks import listing
from widefit.core.inference import Inference
from widefit.core.types import Array
from widefit.io.results import RESULT_FILES, write_inference, write_results
from widefit.io.staging import staged
from widefit.io.tables import Table, read_table

# The fitted attributes that the summary reports, where the model has them.
FINDINGS = (
    *("route", "n_components", "covariance", "ridge", "exponent", "eta", "separated"),
    *("rank", "penalty", "alpha", "classes", "correlation", "correlation_params", "correlation_repaired"),
    *("df", "scale", "converged", "n_iter"),
)
MODELS = {"envelope": "EnvelopePLSRegressor", "simpls": "SIMPLS", "sparse-pls": "SparsePLS"}


def fit_envelope(
    path: Path, layout: Layout, options: EnvelopeOptions, out: Path, overwrite: bool, inference: str | None = None
) -> None:
    """Fit envelope PLS or a baseline, with every column that has no part in `layout` as a predictor."""
    table = read_table(path)
    table.require(layout.columns())
    layout = replace(layout, predictors=layout.others(table.columns))
    if not layout.predictors:
        raise ValueError(f"{path} has no column left to predict from. Add predictors, or name fewer in --ignore.")
    if unknown := [name for name in options.support or [] if name not in layout.predictors]:
        raise ValueError(f"--support names {listing(map(repr, unknown))}, not among the predictors. Name predictors.")
    model = _table_model(options)

    def fit(rows: Table) -> tuple[Any, Inference | None]:
        X = numeric_frame(rows, layout.predictors, "Correct it, or name the column with --id or --ignore.")
        y = _response(rows, layout.responses, options.family)
        groups = rows.labels(layout.group) if layout.group else None
        model.fit(X, y, groups=groups)
        return model, model.inference(X, y, inference, groups=groups) if inference else None

    _fit_and_write(table, layout, fit, out, overwrite)


def _table_model(options: EnvelopeOptions) -> Any:
    settings = options.given()
    name = settings.pop("model", "envelope")
    model = getattr(widefit, MODELS[name])()
    if name == "envelope" and options.family in ("binomial", "multinomial"):
        model = widefit.EnvelopePLSClassifier()
        del settings["family"]
    if unknown := [f"--{key.replace('_', '-')}" for key in settings if key not in model.get_params()]:
        raise ValueError(f"--model {name} does not take {listing(unknown)}. Leave that out, or choose another model.")
    return model.set_params(**settings)


def _response(rows: Table, names: list[str], family: str | None) -> Array:
    if family not in ("binomial", "multinomial"):
        Y = rows.numbers(names, "Correct it. For classes, add --family binomial or --family multinomial.")
        return Y[:, 0] if len(names) == 1 else Y
    if len(names) > 1:
        raise ValueError(f"--family {family} takes one --response, not {len(names)}. Fit a model to each.")
    labels = rows.classes(names[0])
    if family == "binomial" and len(classes := np.unique(labels)) > 2:
        raise ValueError(
            f"--family binomial needs two classes, but {names[0]!r} holds {listing(classes)}. "
            "Correct the labels, or use --family multinomial."
        )
    return labels


def fit_tensor(
    path: Path,
    layout: Layout,
    mask: Path | None,
    options: TensorOptions,
    out: Path,
    overwrite: bool,
    inference: str | None = None,
) -> None:
    """Fit tensor GEE. Columns that have no part in `layout` are ignored."""
    table = read_table(path)
    table.require(layout.columns())
    layout = replace(layout, ignored=layout.others(table.columns))
    settings = options.given()
    if options.penalty and options.penalty.lower() == "none":
        settings["penalty"] = None
    if options.downsample and len(options.downsample) == 1:
        settings["downsample"] = options.downsample[0]
    if binary := options.family == "binomial":
        del settings["family"]

    def fit(rows: Table) -> tuple[Any, Inference | None]:
        y = rows.classes(layout.responses[0]) if binary else rows.numbers(layout.responses)[:, 0]
        estimator = widefit.TensorGEEClassifier if binary else widefit.TensorGEERegressor
        scans = read_scans(rows, layout, mask)
        model = estimator().set_params(**settings).fit(scans, y)
        return model, model.inference(scans, y, inference) if inference else None

    _fit_and_write(table, layout, fit, out, overwrite)


def _fit_and_write(table: Table, layout: Layout, fit: Callable[[Table], Any], out: Path, overwrite: bool) -> None:
    """The steps that both methods share. `fit` turns rows of the table into a model and any inference."""
    layout.check()
    with staged(out, RESULT_FILES, overwrite) as draft, shown_warnings() as warnings:
        _say_layout(table, layout)
        rows, left_out = rows_with_response(table, layout)
        model, inference = fit(rows)
        model.table_layout_ = asdict(layout)
        findings = _findings(model, layout)
        summary = {
            "version": widefit.__version__,
            "model": type(model).__name__,
            "table": str(table.path),
            "columns": layout.parts(),
            "rows": {"read": len(table), "used": len(rows), "left_out": left_out},
            "settings": model.get_params(),
            "fitted": findings,
            "inference": inference and inference.method,
            "warnings": warnings,
        }
        write_results(draft, model, layout.predictors or layout.covariates, layout.responses, summary)
        if inference:
            write_inference(draft, model, inference, layout.responses)
            say("Inference", inference.method)
    _say_findings(findings)
    say("Wrote", f"{', '.join(name for name in sorted(RESULT_FILES) if (out / name).exists())} in {out}")


def _say_layout(table: Table, layout: Layout) -> None:
    unnamed = [f"column {at + 1} (no name)" for at in table.unnamed()]
    parts = layout.parts() | {"id": [layout.id] if layout.id else [], "ignored": layout.ignored + unnamed}
    say("Table", table.path)
    for part, names in parts.items():
        say(part.capitalize(), abridged(names))


def rows_with_response(table: Table, layout: Layout) -> tuple[Table, list[dict[str, Any]]]:
    """The rows that have every response, and the line and identifiers of each other row."""
    missing = np.asarray(table.missing(layout.responses).any(axis=1))
    if missing.all():
        raise ValueError(f"No row of {table.path} has a value for {' and '.join(layout.responses)}. Check --response.")
    names, absent = layout.identifiers(), table.take(missing)
    left_out = [
        {"line": line, "ids": dict(zip(names, ids, strict=True))}
        for line, ids in zip(absent.lines, absent.text(names), strict=True)
    ]
    say("Rows", f"{len(table) - len(absent)} of {len(table)} used")
    if left_out:
        places = [" ".join([*row["ids"].values(), f"(line {row['line']})"]) for row in left_out]
        say("Left out", f"{len(left_out)} with a missing response: {abridged(places)}")
    return table.take(~missing), left_out


def _findings(model: Any, layout: Layout) -> dict[str, Any]:
    findings = {name: getattr(model, f"{name}_") for name in FINDINGS if hasattr(model, f"{name}_")}
    if layout.predictors:
        findings["kept"] = [name for name, kept in zip(layout.predictors, model.support_, strict=True) if kept]
        findings["importance"] = dict(zip(findings["kept"], model.importance_[model.support_], strict=True))
    return findings


def _say_findings(findings: dict[str, Any]) -> None:
    numbers = [f"{name} {findings[name]:.4g}" for name in ("n_components", "rank", "alpha") if name in findings]
    say("Fitted", ", ".join([*numbers, "converged" if findings.get("converged", True) else "NOT converged"]))
    if "penalty" in findings:
        say("Penalty", findings["penalty"] or "none")
        say("Correlation", findings["correlation"])
    if "route" in findings:
        say("Route", findings["route"])
    if "kept" in findings:
        say("Kept", abridged(findings["kept"]))
