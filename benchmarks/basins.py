"""How often the tensor fit finds the true basin with 2.3 rows for each parameter."""

from functools import partial

import numpy as np
from tensor import fit, relative_error
from timing import timed

from widefit.datasets import make_scans

DATA_SETS = 20
# The true basin has a relative error near 0.03; one that misses a cube has at least 0.7.
LARGEST_ERROR = 0.1


def rows():
    times, found = [], 0
    for seed in range(DATA_SETS):
        study = make_scans("cubes", 88, 5, random_state=seed)
        seconds, model = timed(partial(fit, study), repeats=1)
        times.append(seconds)
        found += relative_error(model.coef_, study) < LARGEST_ERROR
    yield {
        "job": "tensor 32 x 32 x 32, 88 x 5 visits, median",
        "seconds": np.median(times),
        "accuracy": f"true basin in {found} of {DATA_SETS}",
    }
