"""The default tensor fit where it is slowest: on shapes that are not of low rank, and on weak signals.

These are rows of `python benchmarks/run.py tensor`. To compare releases, run this file with each on PYTHONPATH, and
OMP_NUM_THREADS=1. Times are CPU seconds.
"""

import time

import numpy as np
from timing import row
from workloads import RUN, VISITS, capped, error_of, scans_of, study

from widefit import TensorGEERegressor
from widefit.datasets import make_scans


@row
def hard_row(studies, shape):
    """The means over some studies, each fitted once."""
    start = time.process_time()
    errors = [error_of(TensorGEERegressor().fit(scans_of(own), own.y).coef_, own.coef) for own in studies]
    seconds = (time.process_time() - start) / len(studies)
    return {"seconds": seconds, "accuracy": f"relative error of B {np.mean(errors):.3f}", "shape": shape}


def boxes(count, height, subjects, draws):
    """Boxes of 3 x 3 voxels along the diagonal of a 12 x 12 image."""
    signal = height * np.kron(np.diag(np.arange(4) < count), np.ones((3, 3)))
    return [make_scans(signal, subjects, VISITS, random_state=RUN.seed + draw) for draw in range(draws)]


def rows():
    hard_row("Compiling", boxes(1, 0.1, 30, 1), "")
    for count, height, subjects in ((2, 0.1, 60), (3, 0.5, 30)):
        shape = f"12 x 12, {subjects} x {VISITS} visits"
        yield hard_row(f"Tensor, {count} weak boxes, automatic", boxes(count, height, subjects, capped(8, 1)), shape)
    for name in ("disk", "triangle", "butterfly"):
        data = study(name, (capped(64, 32),) * 2, 500)
        yield hard_row(f"Tensor, {name}, automatic", [data], data.shape)


if __name__ == "__main__":
    for found in rows():
        print(f"{found['job']}: {found.get('seconds', np.nan):.2f} s, {found['accuracy']}", flush=True)
