import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from widefit.datasets import make_brains
from widefit.images.atlas import Atlas
from widefit.images.grids import Grid

GRID = Grid((4, 3, 2), nib.affines.from_matvec(4 * np.eye(3), [-6, 0, 0]))


def test_an_atlas_on_a_finer_mirrored_grid_names_the_right_side():
    labels = np.zeros((16, 12, 8), np.int16)
    labels[:8], labels[8:12] = 17, 53
    # Its first axis runs from x = 7.4 leftwards, so label 17 is the right half.
    image = nib.Nifti1Image(labels, nib.affines.from_matvec(np.diag([-1, 1, 1]), [7.4, -1, -1]))
    atlas, x = Atlas.read(image, GRID, {17: "right half"}), np.indices(GRID.shape)[0]
    assert atlas.describe(x >= 1) == "right half 67%; region 53 33%"
    assert atlas.describe(x == 0) == "unlabelled 100%"


@pytest.mark.parametrize(("value", "shift", "message"), [(0.4, 0, "no label image"), (1.0, 500, "labels no voxel")])
def test_what_is_no_atlas_of_the_scans_is_refused(value, shift, message):
    with pytest.raises(ValueError, match=message):
        Atlas.read(nib.Nifti1Image(np.full(GRID.shape, value), GRID.affine + shift * np.eye(4, k=3)), GRID, {})


def test_the_simulated_brains_follow_their_true_maps():
    study = make_brains(300, voxel_size=14)
    level, slope = (np.tensordot(study.images, image, 3) for image in (study.coef, study.slope_coef))
    years = study.visits["years"]
    design = np.column_stack([level, slope * years, years, study.visits["age"], np.ones(len(years))])
    assert_allclose(np.linalg.lstsq(design, study.visits["score"])[0][:2], 1, atol=0.2)
    assert (
        Atlas(study.atlas, study.atlas_names).describe(study.coef > 0) == "left hippocampus 50%; right hippocampus 50%"
    )
