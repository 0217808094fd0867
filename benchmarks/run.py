"""Time the fits beside their floors and peers, on one thread: `python benchmarks/run.py [MODULE ...]`."""

import argparse
import os
from importlib import import_module

DEFAULT = ["envelope", "automatic", "glm", "baselines", "tensor", "tensor_automatic", "readers"]
MODULES = [*DEFAULT, "basins"]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
HEADINGS = ["Job", "Seconds", "Floor, s", "x floor", "Peer", "Peer, s", "Speed-up", "Peak MB", "Accuracy"]


def shown(value):
    if value is None:
        return "-"
    return value if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"


def cells(row):
    seconds, floor, peer = row["seconds"], row.get("floor_seconds"), row.get("peer_seconds")
    timings = [seconds, floor, floor and seconds / floor, row.get("peer"), peer, peer and peer / seconds]
    return [shown(value) for value in (row["job"], *timings, row.get("peak_mb"), row.get("accuracy"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"any of {', '.join(MODULES)}; by default {' and '.join(DEFAULT)}")
    names = parser.parse_args().modules or DEFAULT
    if unknown := [name for name in names if name not in MODULES]:
        parser.error(f"no benchmark is called {', '.join(unknown)}. Use any of: {', '.join(MODULES)}.")
    # The libraries read these when they are first imported.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    table = [HEADINGS, *(cells(row) for name in names for row in import_module(name).rows())]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    for line in table:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|")


if __name__ == "__main__":
    main()
