"""`widefit fit`: read the table, say what was taken as what, fit, and write the results."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import widefit
from widefit.cli.layout import Layout
from widefit.cli.messages import abridged, say, shown_warnings
from widefit.cli.options import Output
from widefit.cli.study import Study
from widefit.io.results import RESULT_FILES, write_inference, write_results
from widefit.io.staging import staged

# The fitted attributes that the summary reports, where the model has them.
FINDINGS = (
    *("route", "n_components", "covariance", "ridge", "exponent", "eta", "separated"),
    *("rank", "penalty", "alpha", "classes", "correlation", "correlation_params", "correlation_repaired"),
    *("df", "scale", "converged", "n_iter"),
)


def fit_and_write(read: Callable[[], Study], output: Output, method: str | None) -> None:
    """Read a study, fit it, and write the results, with inference by `method` if one is given."""
    out = output.out
    with staged(out, RESULT_FILES, output.overwrite) as draft, shown_warnings() as warnings:
        study = read()
        layout, model = study.layout, study.model.fit(study.X, study.y, groups=study.groups)
        inference = model.inference(study.X, study.y, method, groups=study.groups) if method else None
        model.table_layout_ = asdict(layout)
        findings = _findings(model, layout)
        summary = {
            "version": widefit.__version__,
            "model": type(model).__name__,
            "table": str(study.rows.path),
            "columns": layout.parts(),
            "rows": {
                "read": len(study.rows) + len(study.left_out),
                "used": len(study.rows),
                "left_out": study.left_out,
            },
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
