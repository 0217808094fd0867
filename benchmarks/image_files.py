"""Time and peak heap for reading 440 scans of 128^3 voxels and fitting rank 1. Linux only; needs 4 GiB of disk.

Usage: python benchmarks/image_files.py [nii.gz | nii | npy]
"""

import re
import sys
import tempfile
import threading
import time
from pathlib import Path

import nibabel as nib
import numpy as np

from widefit import Scans, TensorGEERegressor

ROWS, SIDE, DISTINCT = 440, 128, 8


def write_scans(folder: Path, ending: str) -> list[Path]:
    """Links to a few distinct files, each of which the reader takes for a file of its own."""
    paths = [folder / f"{row}.{ending}" for row in range(ROWS)]
    for row, path in enumerate(paths):
        if row >= DISTINCT:
            path.hardlink_to(paths[row % DISTINCT])
            continue
        voxels = np.random.default_rng(row).random((SIDE,) * 3, np.float32)
        if ending == "npy":
            np.save(path, voxels)
        else:
            nib.Nifti1Image(voxels, np.eye(4)).to_filename(path)
    return paths


def watch_heap(samples: list[int]) -> None:
    """Record the process's memory that no file backs, in MiB."""
    while True:
        samples.append(int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024)
        time.sleep(0.02)


def main(ending: str = "nii.gz") -> None:
    heap: list[int] = []
    threading.Thread(target=watch_heap, args=(heap,), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        paths = write_scans(Path(folder), ending)
        start = time.process_time()
        scans = Scans(paths, np.arange(ROWS) // 4)
        print(f"read .{ending}: {time.process_time() - start:.0f} CPU s, peak heap {max(heap)} MiB", flush=True)
    y = np.random.default_rng(0).standard_normal(ROWS)
    TensorGEERegressor(1, penalty="ridge", alpha=1.0, downsample=4).fit(scans, y)
    print(f"read and fit: {time.process_time() - start:.0f} CPU s, peak heap {max(heap)} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
