"""CPU time of a fit with a mask, over that of the same fit to images that are zero outside it.

python benchmarks/image_masks.py [VOXEL_SIZE]
"""

import sys
import time

import nibabel as nib

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_brains

REPEATS = 3
SETTINGS = {"default": {}, "rank 2, ridge": {"rank": 2, "penalty": "ridge", "alpha": 0.1}}


def seconds(settings, scans, y):
    start = time.process_time()
    TensorGEERegressor(n_jobs=1, **settings).fit(scans, y)
    return time.process_time() - start


if __name__ == "__main__":
    study = make_brains(100, 4, voxel_size=float(sys.argv[1]) if len(sys.argv) > 1 else 6)
    subjects, y = study.visits["subject"], study.visits["score"]
    for storage, images in (
        ("array", study.images),
        ("files", [nib.Nifti1Image(x, study.affine) for x in study.images]),
    ):
        pair = Scans(images, subjects), Scans(images, subjects, mask=study.mask)
        for name, settings in SETTINGS.items():
            times = [[seconds(settings, scans, y) for scans in pair] for _ in range(REPEATS)]
            plain, masked = map(min, zip(*times, strict=True))
            print(
                f"{storage}, {name}: {plain:.2f} s without the mask, {masked:.2f} s with it, ratio {masked / plain:.2f}"
            )
