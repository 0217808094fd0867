"""E-SGPLS with d given and the penalty and exponent by its criterion, beside R's cv.glmnet if that is installed."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import peak_mb, timed

from widefit.datasets import make_envelope
from widefit.envelope.likelihood import Likelihood
from widefit.envelope.linear import fit_sparse

# The family and the seed of each workload.
WORKLOADS = {"logitM": ("binomial", 6), "poisM": ("poisson", 8)}
N, P, D = 2000, 100, 2
PEER = """
arguments <- commandArgs(TRUE)
table <- as.matrix(read.table(arguments[1]))
set.seed(1)
seconds <- Inf
for (i in 1:3) {
  taken <- system.time(fit <- glmnet::cv.glmnet(table[, -1], table[, 1], family = arguments[2]))
  seconds <- min(seconds, taken[["elapsed"]])
}
cat(seconds, as.numeric(coef(fit, s = "lambda.min"))[-1])
"""


def fit(data, family):
    return fit_sparse(Likelihood(data.target[:, None], family).model(data.data), D, exponent=None)


def glmnet(data, family):
    """The seconds and the coefficients of cv.glmnet, or None without R or the package."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "table.txt"), Path(folder, "peer.R")
        np.savetxt(table, np.column_stack([data.target, data.data]))
        script.write_text(PEER)
        done = subprocess.run(["Rscript", script, table, family], capture_output=True, text=True, check=False)
    if done.returncode:
        return None
    seconds, *coef = map(float, done.stdout.split())
    return seconds, np.array(coef)


def accuracy(coef, data):
    active, kept = data.components.any(axis=0), coef != 0
    error = np.linalg.norm(coef - data.coef) / np.linalg.norm(data.coef)
    return (
        f"kept {kept[active].sum()} of {active.sum()} active, {kept[~active].sum()} others; relative error {error:.3f}"
    )


def rows():
    for name, (family, seed) in WORKLOADS.items():
        data = make_envelope(N, P, 1, D, family=family, random_state=seed)
        seconds, found = timed(partial(fit, data, family), repeats=5)
        row = {
            "job": f"E-SGPLS {name}: n={N}, p={P}, d={D}",
            "seconds": seconds,
            "accuracy": accuracy(found.coef[0], data),
            "peak_mb": peak_mb(partial(fit, data, family)),
        }
        if peer := glmnet(data, family):
            row |= {"peer": "R cv.glmnet (10 folds)", "peer_seconds": peer[0]}
            row["accuracy"] += f" (peer {accuracy(peer[1], data)})"
        yield row
