"""Time the whole product beside its floors and peers, on one thread unless a row says otherwise."""

import argparse
import os
import random
import sys
from importlib import import_module

from timing import failure

DEFAULT = ["envelope", "baselines", "tensor", "fitted", "scaling", "readers", "commands"]
EXTRA = ["default_speed", "tensor_large", "collinear"]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
HEADINGS = ["Job", "Seconds", "Floor, s", "x floor", "Fastest peer", "Peer, s", "Speed-up", "Peak MB", "Accuracy"]


def shown(value):
    if value is None:
        return "-"
    return " ".join(value.replace("|", "/").split()) if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"


def cells(row):
    seconds, floor, peer = row.get("seconds"), row.get("floor_seconds"), row.get("peer_seconds")
    timings = [seconds, floor, floor and seconds / floor, row.get("peer"), peer, peer and peer / seconds]
    return [shown(value) for value in (row["job"], *timings, row.get("peak_mb"), row.get("accuracy"))]


def print_line(cells):
    print("|", " | ".join(cells), "|", flush=True)


def rows_of(name):
    """A module's rows. An error between two of them, or a missing library, ends that module alone."""
    try:
        yield from import_module(name).rows()
    except Exception as error:
        yield failure(f"The rest of {name}", error)


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"{', '.join(DEFAULT)} (the default), {', '.join(EXTRA)}"
    parser.add_argument("modules", nargs="*", default=DEFAULT, help=f"any of {choices}")
    parser.add_argument("--size", choices=["small", "usual", "large"], default="usual", help="large is ten times usual")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="of data and shapes; fresh by default"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.modules if name not in DEFAULT + EXTRA]:
        parser.error(f"no benchmark is called {', '.join(unknown)}. Use any of: {choices}.")
    return arguments


def main():
    arguments = read_arguments()
    # The libraries read these when they are first imported.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    run = import_module("workloads").RUN
    run.size, run.seed = arguments.size, arguments.seed
    print(f"Size {run.size}, seed {run.seed}.\n")
    print_line(HEADINGS)
    print_line(["---"] * len(HEADINGS))
    failed = False
    for name in arguments.modules:
        for row in rows_of(name):
            print_line(cells(row))
            failed |= row.get("failed", False)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
