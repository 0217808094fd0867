"""The envelope's time and memory on ten times the rows or columns."""

from functools import partial

from timing import compare, row
from workloads import RUN, fresh, sized

from widefit import EnvelopePLSRegressor
from widefit.datasets import make_envelope


def measure(n, p):
    data = make_envelope(n, p, 1, 1, random_state=RUN.seed)
    return compare(partial(EnvelopePLSRegressor().fit, data.data, data.target))


@row
def growth_row(before, after):
    base, grown = measure(*before), measure(*after)
    time, memory = (grown[key] / base[key] for key in ("seconds", "peak_mb"))
    shape = " to ".join(f"{n} x {p}" for n, p in (before, after))
    return grown | {"shape": shape, "accuracy": f"{time:.1f} times the time, {memory:.1f} times the memory"}


def rows():
    n, p = fresh(sized(2000, 200)), fresh(sized(5000, 700))
    yield growth_row("Envelope tall, tenfold rows", (n, 50), (10 * n, 50))
    yield growth_row("Envelope wide, tenfold rows", (60, p), (600, p))
    yield growth_row("Envelope wide, tenfold columns", (100, p), (100, 10 * p))
