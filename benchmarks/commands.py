"""The command line in new processes: cold, with nothing compiled yet, and warm. Memory is the peak resident size."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from timing import row, timed
from workloads import capped, sized, spectra

# A process inherits the peak memory of the one that starts it, so a small one starts the command and reports on it.
WATCHER = """
import resource, subprocess, sys
status = subprocess.run([sys.executable, "-m", "widefit", *sys.argv[1:]], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""
FIT_TABLE = "fit envelope spectra.csv --response y --out table --overwrite"
FIT_SCANS = (
    "fit tensor demo/simulated-scans/training.csv --response score --subject subject --time visit --image scan "
    "--covariate dose --out scans"
)


def run(folder, cache, command):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache)}
    arguments = [sys.executable, "-c", WATCHER, *command.split()]
    start = partial(subprocess.run, arguments, cwd=folder, env=environment, capture_output=True, text=True)
    seconds, done = timed(start, 1)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return {"seconds": seconds, "peak_mb": int(done.stdout) / 1e6}


def cold_and_warm(job, *arguments):
    cold, warm = (row(run)(f"{job}, {state}", *arguments) for state in ("cold", "warm"))
    if "seconds" in cold and "seconds" in warm:
        cold["accuracy"] = f"{cold['seconds'] / warm['seconds']:.1f} times the warm run"
    return cold, warm


def rows():
    data = spectra(sized(170, 50), capped(100, 30))
    with TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame(data.X).add_prefix("x").assign(y=data.y).to_csv(folder / "spectra.csv", index=False)
        warm = partial(row(run), folder=folder, cache="demo-cache")
        yield warm("widefit --help", command="--help")
        yield from cold_and_warm("widefit demo", folder, "demo-cache", "demo --out demo")
        yield from cold_and_warm(f"widefit fit envelope, {data.shape}", folder, "table-cache", FIT_TABLE)
        yield warm("widefit predict, spectra", command="predict table/model.npz spectra.csv --out table.csv")
        yield warm("widefit fit tensor, the demo's scans", command=FIT_SCANS)
        held_out = "demo/simulated-scans/held-out.csv"
        yield warm("widefit predict, the demo's scans", command=f"predict scans/model.npz {held_out} --out scans.csv")
