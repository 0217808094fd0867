from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

ORIENTATIONS = [[[0, 1], [1, 1], [2, 1]], [[0, -1], [1, 1], [2, 1]], [[1, -1], [2, 1], [0, -1]]]
# The left medial temporal lobe, in MNI millimetres. It is off the midline, so a left-right slip would miss it.
CENTRE, RADIUS = np.array([-28, -20, -16]), 15


def write_brain_study(folder, n_subjects=80):
    """Grey matter at 8 mm, whose loss in one region lowers a score. Returns the template and the region."""
    datasets = pytest.importorskip("nilearn.datasets")
    template = datasets.load_mni152_gm_template(resolution=8)
    grey, rng = template.get_fdata(), np.random.default_rng(0)
    places = nib.affines.apply_affine(template.affine, np.moveaxis(np.indices(grey.shape), 0, -1))
    region = (np.linalg.norm(places - CENTRE, axis=-1) <= RADIUS) & (grey > 0.2)

    def field():
        smooth = ndimage.gaussian_filter(rng.standard_normal(grey.shape), 0.7)
        return smooth / smooth.std()

    rows = []
    for subject in range(1, n_subjects + 1):
        anatomy, loss, rate = 0.08 * field(), rng.normal(0, 0.1), rng.uniform(0, 0.004)
        age, sex, level = rng.integers(60, 85), rng.choice(["F", "M"]), rng.normal(0, 0.7)
        for visit, month in {"bl": 0, "m06": 6, "m12": 12, "m24": 24}.items():
            if month and rng.random() < 0.2:
                continue
            scan = grey * (1 + anatomy + 0.04 * field() - (loss + rate * month) * region)
            score = 26 + 30 * (scan - grey)[region].mean() - 0.1 * (age - 70) + 0.5 * (sex == "F") + level
            path = Path(f"sub-{subject:03}/ses-{visit}/anat/sub-{subject:03}_ses-{visit}_T1w.nii.gz")
            (folder / path).parent.mkdir(parents=True)
            image = nib.Nifti1Image(scan.astype(np.float32), template.affine)
            image.as_reoriented(ORIENTATIONS[rng.integers(3)]).to_filename(folder / path)
            rows.append((f"{subject:03}", visit, age, sex, round(score + rng.normal(0, 0.5), 2), path.as_posix()))
    table = pd.DataFrame(rows, columns=["subject", "visit", "age", "sex", "score", "scan"])
    table.to_csv(folder / "visits.csv", index=False)
    return template, region


def test_a_region_planted_in_grey_matter_is_found(run):
    template, region = write_brain_study(Path("brain"))
    run(
        "fit tensor brain/visits.csv --response score --subject subject --time visit --covariate age --covariate sex "
        "--image sub-{subject}/ses-{visit}/anat/*_T1w.nii.gz --no-validate --out result"
    )
    found = nib.as_closest_canonical(nib.load("result/coefficients.nii.gz"))
    assert_allclose(found.affine, template.affine)
    coef = found.get_fdata()
    assert region.flat[np.abs(coef).argmax()]
    assert region.flat[np.argsort(-coef, axis=None)[: region.sum()]].mean() > 0.6
    assert coef[region].sum() == pytest.approx(30, rel=0.4)


def test_haxby_faces_against_houses(run, shared):
    bold, mask = (shared / f"tensor/data/haxby_slice_{name}.nii.gz" for name in ("bold", "mask"))
    table = pd.read_csv(shared / "tensor/data/haxby_slice_labels.csv")
    table = table.assign(volume=table.index, scan=str(bold)).query("label in ('face', 'house')")
    table.query("run < 9").to_csv("train.csv", index=False)
    table.query("run >= 9").to_csv("test.csv", index=False)
    run(
        f"fit tensor train.csv --response label --family binomial --subject run --image scan --volume volume "
        f"--mask {mask} --no-validate --out result"
    )
    found, scans = nib.load("result/coefficients.nii.gz"), nib.load(bold)
    assert found.shape == scans.shape[:3]
    assert_allclose(found.affine, scans.affine)
    coef = found.get_fdata()
    assert coef.any()
    assert not coef[nib.load(mask).get_fdata() == 0].any()

    run("predict result/model.npz test.csv --out predicted.csv")
    held_out, house = table.query("run >= 9"), pd.read_csv("predicted.csv")["probability_house"].to_numpy()
    # The map, laid over the file's own volumes, orders them as the model does.
    overlaid = np.tensordot(coef, scans.get_fdata()[..., held_out["volume"]], 3)
    assert (np.diff(house[np.argsort(overlaid)]) > -1e-6).all()
    assert ((house > 0.5) == (held_out["label"] == "house")).mean() > 0.8
