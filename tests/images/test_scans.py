import nibabel as nib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import train_test_split

from widefit import Scans
from widefit.images.schema import Schema

IMAGES = np.random.default_rng(0).standard_normal((6, 3, 4, 5)).astype(np.float32)
SUBJECTS = list("aabbcc")
AFFINE = np.array([[2.0, 0, 0, -10], [0, 2, 0, 5], [0, 0, 3, 7], [0, 0, 0, 1]])
TURNS = [[[0, -1], [1, 1], [2, 1]], [[1, 1], [2, -1], [0, -1]]]


def niftis(images=IMAGES):
    return [nib.Nifti1Image(image, AFFINE) for image in images]


def saved(folder, images):
    paths = [folder / f"scan{row}.nii.gz" for row in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.to_filename(path)
    return paths


@pytest.mark.parametrize("key", [slice(1, 5, 2), [1, 3], np.isin(range(6), [1, 3]), (np.array([1, -3]), ...)])
def test_subsets_share_the_images(key):
    subset = Scans(IMAGES, SUBJECTS, range(6), pd.DataFrame({"age": range(10, 16)}))[key]
    assert subset.images is IMAGES
    assert subset.shape == (2, 3, 4, 5)
    assert (list(subset.rows), list(subset.subjects), list(subset.times)) == ([1, 3], ["a", "b"], [1, 3])
    assert (subset.covariates.tolist(), subset.covariate_names) == ([[11], [13]], ["age"])
    assert list(subset[1:].rows) == [3]


def test_splitters_copy_no_images():
    train, test = train_test_split(Scans(IMAGES, SUBJECTS), random_state=0)
    assert train.images is test.images is IMAGES
    assert sorted([*train.rows, *test.rows]) == list(range(6))


def test_new_scans_are_coded_as_the_training_scans():
    covariates = pd.DataFrame({"arm": list("xyzxyz"), "age": range(6)})
    schema = Schema.of(Scans(IMAGES, SUBJECTS, covariates=covariates, offset=range(6)))
    new = schema.conform(Scans(IMAGES[:2], [1, 2], None, pa.table({"Age": [7, 8], "arm": ["z", "z"]}), offset=[0, 1]))
    assert (new.covariate_names, new.covariates.tolist()) == (["arm=y", "arm=z", "age"], [[0, 1, 7], [0, 1, 8]])
    with pytest.raises(ValueError, match="holds 'w'"):
        schema.conform(Scans(IMAGES[:1], [1], None, pd.DataFrame({"age": [7], "arm": ["w"]}), offset=[0]))
    with pytest.raises(ValueError, match="with an offset"):
        schema.conform(Scans(IMAGES, SUBJECTS, covariates=covariates))


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_the_columns_of_a_one_way_tensor_are_matched_by_name(convert):
    schema = Schema.of(Scans(convert({"a": [1, 2], "b": [3, 4]}), [0, 1]))
    assert schema.conform(Scans(convert({"c": [0], "B": [6], "a": [5]}), [0])).images.tolist() == [[5, 6]]
    with pytest.raises(ValueError, match="lacks the columns b"):
        schema.conform(Scans(convert({"a": [5], "c": [6]}), [0]))


def test_a_formula_gives_interactions_and_codes_new_rows_alike():
    table = pd.DataFrame(
        {"age at scan": [1, 2, 3, 4, 5, 6], "sex": pd.Categorical(list("fmfmmf"), ["m", "f"]), "note": "x"}
    )
    scans = Scans(IMAGES, SUBJECTS, covariates=table, formula="`age at scan` * sex")
    assert scans.covariate_names == ["age at scan", "sex=f", "age at scan:sex=f"]
    new = Scans(IMAGES[:1], [0], covariates=pd.DataFrame({"sex": ["f"], "age at scan": [9]}))
    assert Schema.of(scans).conform(new).covariates.tolist() == [[9, 1, 9]]
    for formula, message in (
        ("sex + print(1)", "calls print"),
        ("sex + dose", "no column 'dose'"),
        ("sex +* (", "be read"),
    ):
        with pytest.raises(ValueError, match=message):
            Scans(IMAGES, SUBJECTS, covariates=table, formula=formula)


def test_a_new_site_gets_the_mean_of_the_known_ones():
    scans = Scans(IMAGES, SUBJECTS, covariates=pd.DataFrame({"centre": [2, 2, 11, 11, 127, 127]}), site="centre")
    assert scans.covariate_names == ["centre=11", "centre=127"]
    found = Schema.of(scans[2:]).conform(scans).covariates
    assert found[::2].tolist() == [[0.5, 0.5], [1, 0], [0, 1]]


def test_one_image_of_an_array_serves_several_rows():
    scans = Scans(IMAGES[:3], SUBJECTS, volumes=[0, 0, 1, 1, 2, 2])
    assert_allclose(scans.blocks().dot(np.ones(60)), IMAGES[:3].sum(axis=(1, 2, 3)).repeat(2), rtol=1e-5)


def test_modalities_are_scaled_on_their_own_and_new_ones_as_those_were():
    other = 100 * IMAGES[::-1] + 7
    scans = Scans({"grey": niftis(), "pet": niftis(other)}, SUBJECTS)
    assert_allclose(scans.images.var(axis=0).mean(axis=(0, 1, 2)), 1, rtol=1e-4)
    assert_allclose(scans.images[scans.rows][..., 1] * scans.modalities["pet"], other, rtol=1e-5)
    new = Schema.of(scans).conform(Scans({"pet": niftis(other[4:]), "grey": niftis(IMAGES[4:])}, [0, 1]))
    assert_allclose(new.images[new.rows], scans.images[scans.rows[4:]], rtol=1e-5)
    with pytest.raises(ValueError, match="modalities grey, pet"):
        Schema.of(scans).conform(Scans({"pet": niftis(other)}, SUBJECTS))


def test_blocks_multiply_as_a_matrix():
    coef, flat = np.random.default_rng(1).normal(size=(60, 2)), IMAGES.reshape(6, -1)
    assert_allclose(Scans(IMAGES, SUBJECTS).blocks()[[4, 1, 1]] @ coef, flat[[4, 1, 1]] @ coef)


def test_dates_become_days():
    dates = pd.date_range("2020-01-01", periods=6, freq="7D")
    for times in (dates, list(dates.date), dates - dates[0]):
        assert_allclose(np.diff(Scans(IMAGES, SUBJECTS, times).times), 7)


@pytest.mark.parametrize("turn", TURNS)
def test_files_and_mask_take_the_usual_orientation(tmp_path, turn):
    images = niftis()
    images[2] = images[2].as_reoriented(turn)
    mask = IMAGES[0] > 0
    scans = Scans(saved(tmp_path, images), SUBJECTS, mask=niftis([mask * 1.0])[0].as_reoriented(turn))
    assert scans.images.dtype == np.float32
    assert_array_equal(scans.mask, mask)
    assert_array_equal(scans.images, IMAGES * mask)
    assert_array_equal(scans.affine, AFFINE)


@pytest.mark.parametrize("turn", TURNS)
def test_on_grid_is_a_view(turn):
    scans = Scans([image.as_reoriented(turn) for image in niftis()], SUBJECTS)
    view = scans.on_grid(AFFINE, IMAGES.shape[1:])
    assert_array_equal(view.images, IMAGES)
    assert np.shares_memory(view.images, scans.images)


def test_storage_types(tmp_path):
    images = niftis()
    for image in images:
        image.set_data_dtype(np.int16)
    paths = saved(tmp_path, images)
    scans = Scans(paths, SUBJECTS)
    assert scans.images.dtype == np.float32
    assert_allclose(scans.images, IMAGES, atol=1e-3)
    assert Scans([*paths[:5], *niftis([IMAGES[5].astype(float)])], SUBJECTS).images.dtype == np.float64


def test_affines_must_agree(tmp_path):
    def shifted_by(mm):
        images = niftis()
        images[4] = nib.Nifti1Image(IMAGES[4], AFFINE + mm * np.eye(4, k=3))
        return Scans(saved(tmp_path, images), SUBJECTS)

    shifted_by(1e-6)
    with pytest.raises(ValueError, match=r"scan4\.nii\.gz.* 6 mm"):
        shifted_by(6)


def test_nan_counts_only_inside_the_mask(tmp_path):
    images = IMAGES.copy()
    images[3, 0, 0, :2] = np.nan
    paths = saved(tmp_path, niftis(images))
    Scans(paths, SUBJECTS, mask=np.isfinite(images[3]))
    with pytest.raises(ValueError, match=r"scan3\.nii\.gz \(2 of 60"):
        Scans(paths, SUBJECTS)


def test_every_unreadable_file_is_named(tmp_path):
    paths = saved(tmp_path, niftis())
    paths[0].unlink()
    paths[2].write_bytes(paths[2].read_bytes()[:-60])
    paths[5].write_text("not an image")
    with pytest.raises(ValueError, match=r"scan0.*missing.*scan2.*damaged.*scan5"):
        Scans(paths, SUBJECTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": IMAGES[:, 0, 0, 0]}, r"images has shape \(6,\)"),
        ({"images": IMAGES * 1j}, "images .* complex"),
        ({"images": "scan.nii"}, "single image"),
        ({"images": [*IMAGES[:5], IMAGES[5, :2]]}, "different shapes"),
        ({"subjects": SUBJECTS[:5]}, "subjects has 5 entries"),
        ({"subjects": [*"aabb", np.nan, "c"]}, "subjects is missing in rows 4"),
        ({"times": [0, 1, 0, np.nan, 0, 1]}, "times .* row 3"),
        ({"times": ["pre", "post"] * 3}, "times holds 'pre', 'post'"),
        ({"covariates": np.ones((5, 2))}, "covariates has 5 entries"),
        ({"covariates": list("ffmmff")}, "covariates holds 'f', 'm'"),
        ({"offset": [0, 1, np.inf, 0, 1, 2]}, "offset .* row 2"),
        ({"mask": np.ones((4, 3, 5))}, r"\(4, 3, 5\) in mask"),
        ({"mask": np.zeros((3, 4, 5))}, "mask keeps none"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        Scans(**{"images": IMAGES, "subjects": SUBJECTS} | change)
