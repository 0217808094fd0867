"""Peers that run in R. Only the fit is timed, not R's start or the exchange of data."""

import shutil
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import BUDGET, Peer

NOT_INSTALLED = 3
SCRIPT = """
if (!requireNamespace("{package}", quietly = TRUE)) quit(status = {missing})
{reads}
set.seed(1)
times <- c()
while (length(times) < 7 && sum(times) < {budget}) {{
  start <- Sys.time()
  fit <- {package}::{call}
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}}
writeBin(c(min(times), as.numeric({result})), "result")
"""


def r_peer(call, result, **arrays):
    """A `call` such as "pls::plsr(Y ~ X)" on `arrays`, as matrices. `result` takes numbers from its value, `fit`."""
    return Peer(f"R {call.partition('(')[0]}", partial(_run, call, result, arrays))


def _run(call, result, arrays):
    if not shutil.which("Rscript"):
        return None
    package, call = call.split("::", 1)
    reads = "\n".join(
        f'{name} <- matrix(readBin("{name}", "double", {a.size}), {len(a)})' for name, a in arrays.items()
    )
    script = SCRIPT.format(package=package, missing=NOT_INSTALLED, reads=reads, budget=BUDGET, call=call, result=result)
    with TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.asarray(array, float).ravel("F").tofile(Path(folder, name))
        Path(folder, "peer.R").write_text(script)
        done = subprocess.run(["Rscript", "peer.R"], cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode == NOT_INSTALLED:
            return None
        if done.returncode:
            raise RuntimeError(done.stderr)
        numbers = np.fromfile(Path(folder, "result"))
    return numbers[0], numbers[1:]
