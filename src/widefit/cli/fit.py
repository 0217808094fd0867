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
from widefit.io.results import RESULT_FILES, write_results
from widefit.io.staging import staged
from widefit.io.tables import Table, read_table

# The fitted attributes that the summary reports, where the model has them.
FINDINGS = ("n_components", "rank", "penalty", "alpha", "classes", "correlation_params", "scale", "converged", "n_iter")


def fit_envelope(path: Path, layout: Layout, options: EnvelopeOptions, out: Path, overwrite: bool) -> None:
    """Fit envelope PLS, with every column that has no part in `layout` as a predictor."""
    table = read_table(path)
    table.require(layout.columns())
    layout = replace(layout, predictors=layout.others(table.columns))
    if not layout.predictors:
        raise ValueError(f"{path} has no column left to predict from. Add predictors, or name fewer in --ignore.")
    settings = options.given()
    if options.support:
        if unknown := [name for name in options.support if name not in layout.predictors]:
            raise ValueError(
                f"--support names {listing(map(repr, unknown))}, not among the predictors. Name predictors."
            )
        settings["support"] = np.isin(layout.predictors, options.support)

    def fit(rows: Table) -> Any:
        X = numeric_frame(rows, layout.predictors, "Correct it, or name the column with --id or --ignore.")
        Y = rows.numbers(layout.responses)
        groups = rows.labels(layout.group) if layout.group else None
        return widefit.EnvelopePLSRegressor(**settings).fit(X, Y[:, 0] if Y.shape[1] == 1 else Y, groups=groups)

    _fit_and_write(table, layout, fit, out, overwrite)


def fit_tensor(
    path: Path, layout: Layout, mask: Path | None, options: TensorOptions, out: Path, overwrite: bool
) -> None:
    """Fit tensor GEE. Columns that have no part in `layout` are ignored."""
    table = read_table(path)
    table.require(layout.columns())
    layout = replace(layout, ignored=layout.others(table.columns))
    settings = options.given()
    if options.penalty and options.penalty.lower() == "none":
        settings["penalty"] = None
    if binary := options.family == "binomial":
        del settings["family"]

    def fit(rows: Table) -> Any:
        y = rows.classes(layout.responses[0]) if binary else rows.numbers(layout.responses)[:, 0]
        estimator = widefit.TensorGEEClassifier if binary else widefit.TensorGEERegressor
        return estimator().set_params(**settings).fit(read_scans(rows, layout, mask), y)

    _fit_and_write(table, layout, fit, out, overwrite)


def _fit_and_write(table: Table, layout: Layout, fit: Callable[[Table], Any], out: Path, overwrite: bool) -> None:
    """The steps that both methods share. `fit` turns rows of the table into a fitted model."""
    layout.check()
    with staged(out, RESULT_FILES, overwrite) as draft, shown_warnings() as warnings:
        _say_layout(table, layout)
        rows, left_out = _rows_with_response(table, layout)
        model = fit(rows)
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
            "warnings": warnings,
        }
        write_results(draft, model, layout.predictors or layout.covariates, layout.responses, summary)
    _say_findings(findings)
    say("Wrote", f"{', '.join(name for name in sorted(RESULT_FILES) if (out / name).exists())} in {out}")


def _say_layout(table: Table, layout: Layout) -> None:
    unnamed = [f"column {at + 1} (no name)" for at in table.unnamed()]
    parts = layout.parts() | {"id": [layout.id] if layout.id else [], "ignored": layout.ignored + unnamed}
    say("Table", table.path)
    for part, names in parts.items():
        say(part.capitalize(), abridged(names))


def _rows_with_response(table: Table, layout: Layout) -> tuple[Table, list[dict[str, Any]]]:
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
    return findings


def _say_findings(findings: dict[str, Any]) -> None:
    numbers = [f"{name} {findings[name]:.4g}" for name in ("n_components", "rank", "alpha") if name in findings]
    say("Fitted", ", ".join([*numbers, "converged" if findings["converged"] else "NOT converged"]))
    if "kept" in findings:
        say("Kept", abridged(findings["kept"]))
