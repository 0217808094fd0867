"""Standard errors against peers, finite differences and the textbook formulas, and the bootstrap's bookkeeping."""

import json
import tracemalloc

import nibabel
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor
from widefit.core.inference import percentiles
from widefit.tensor.cp import CP
from widefit.tensor.inference import intervals, sandwich, training


def study(shape=(5, 4), n=50, seed=0, mask=None):
    """Subjects with 1 to 4 visits in shuffled rows, and collinear images with a mean."""
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(np.repeat(np.arange(n), 1 + np.arange(n) % 4))
    images = 3 + rng.normal(size=(len(subjects), *shape)) + 2 * rng.normal(size=(len(subjects),) + (1,) * len(shape))
    coef = np.zeros(shape)
    coef[(slice(2),) * len(shape)], coef[(slice(2, None),) * len(shape)] = 1, -0.7
    covariates = pd.DataFrame({"age": rng.normal(60, 9, n)[subjects], "dose": rng.normal(size=len(subjects))})
    y = images.reshape(len(images), -1) @ coef.ravel() + covariates.to_numpy() @ [0.1, 1]
    y += rng.normal(size=n)[subjects] + rng.normal(size=len(y))
    return Scans(images, subjects, covariates=covariates, mask=mask), y


def plain(scans, y, rank=1, **settings):
    return TensorGEERegressor(rank, penalty=None, **settings).fit(scans, y)


@pytest.mark.parametrize("correlation", ["independence", "exchangeable", "ar1"])
@pytest.mark.parametrize("case", ["ohio_gaps/binomial", "seizure/poisson", "dietox/gaussian", "dietox4_gaps/Gamma"])
def test_one_way_errors_match_geepack(shared, case, correlation):
    records = json.loads((shared / "tensor/reference/gee_geepack.json").read_text())
    (record,) = (record for record in records if record["key"] == f"{case}/{correlation}")
    table = pd.read_csv(shared / "tensor" / record["input"])
    scans, y = Scans(table[record["terms"][1:]].to_numpy(float), table["id"], table["wave"]), table[record["response"]]
    settings = {"correlation": correlation, "link": record["link"], "moments": "plain"}
    if record["family"] == "binomial":
        model = TensorGEEClassifier(1, penalty=None, **settings).fit(scans, y)
    else:
        model = plain(scans, y, family=record["family"].lower(), **settings)
    for method, key in (("sandwich", "se_robust"), ("model", "se_naive")):
        found = model.inference(scans, y, method)
        assert_allclose([found.table["std_error"].iloc[0], *found.std_error], record[key], rtol=1e-5)


def test_mancl_derouen_matches_statsmodels():
    scans, _ = study((3,))
    y = np.random.default_rng(1).poisson(np.exp(0.2 * scans.images[:, 0]))
    found = plain(scans, y, family="poisson", correlation="independence").inference(scans, y, "mancl-derouen")
    design = np.column_stack([np.ones(len(y)), scans.covariates, scans.images])
    peer = sm.GEE(y, design, scans.subjects, family=sm.families.Poisson()).fit(cov_type="bias_reduced")
    assert_allclose([*found.table["std_error"], *found.std_error], peer.bse, rtol=1e-5)


def test_two_groups_get_welchs_error_and_its_degrees_of_freedom_at_equal_variances():
    group, y = 1.0 * (np.arange(30) < 5), np.random.default_rng(0).normal(size=30)
    found = plain(group[:, None], y, correlation="independence").inference(group[:, None], y)
    error = np.sqrt(y[:5].var(ddof=1) / 5 + y[5:].var(ddof=1) / 25)
    freedom = (1 / 5 + 1 / 25) ** 2 / (1 / (5**2 * 4) + 1 / (25**2 * 24))
    assert_allclose(found.std_error, error, rtol=1e-6)
    assert_allclose(found.ci_high - found.ci_low, 2 * stats.t.ppf(0.975, freedom) * error, rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 4), (4, 3, 4)])
@pytest.mark.parametrize("method", list(sandwich.POWERS))
def test_maps_tables_and_regions_match_a_dense_delta_method(shape, method):
    scans, y = study(shape, 70)
    model = plain(scans, y, 2)
    axes = "ijk"[: len(shape)]
    recipe, columns = ",".join(axis + "r" for axis in axes) + "->" + axes, []
    for d, factor in enumerate(model.factors_):
        for step in np.eye(factor.size):
            moved = [*model.factors_[:d], step.reshape(factor.shape), *model.factors_[d + 1 :]]
            columns.append(np.einsum(recipe, *moved).ravel())
    tangent = linalg.block_diag(np.eye(3), linalg.orth(np.array(columns).T, 1e-9))
    design = np.column_stack([np.ones(len(y)), scans.covariates, scans.images.reshape(len(y), -1)]) @ tangent
    same, rho = scans.subjects[:, None] == scans.subjects, model.correlation_params_[0]
    whiten = np.linalg.inv(np.linalg.cholesky(rho * same + (1 - rho) * np.eye(len(y))))
    design, residuals = whiten @ design, whiten @ (y - model.predict(scans))
    values, vectors = np.linalg.eigh(np.eye(len(y)) - same * (design @ np.linalg.pinv(design)))
    residuals = vectors * values ** -sandwich.POWERS[method] @ vectors.T @ residuals
    influence = tangent @ np.linalg.pinv(design) * residuals
    covariance = influence @ same @ influence.T
    found = model.inference(scans, y, method)
    assert_allclose([*found.table["std_error"], *found.std_error.ravel()], np.sqrt(np.diag(covariance)), rtol=1e-6)
    assert list(found.table.index) == ["intercept", "age", "dose"]
    assert not found.conditional
    region = np.random.default_rng(0).random(shape) < 0.4
    test, mean = model.region_test(scans, y, region, method), region.ravel() / region.sum()
    assert_allclose(test.estimate, model.coef_[region].mean())
    assert_allclose(test.std_error**2, mean @ covariance[3:, 3:] @ mean, rtol=1e-6)


def test_a_region_of_one_voxel_is_that_voxel_from_any_source(tmp_path):
    scans, y = study((4, 3, 4))
    model, region = plain(scans, y, 2), np.zeros((4, 3, 4), np.uint8)
    region[1, 2, 3] = 1
    image, found = nibabel.Nifti1Image(region, np.eye(4)), model.inference(scans, y)
    image.to_filename(tmp_path / "region.nii")
    for source in (region > 0, image, tmp_path / "region.nii"):
        test = model.region_test(scans, y, source)
        assert test.method == "kauermann-carroll"
        assert_allclose([test.ci_low, test.p_value], [found.ci_low[1, 2, 3], found.p_value[1, 2, 3]], rtol=1e-6)


def test_large_images_need_no_matrix_of_voxels_by_parameters():
    rng = np.random.default_rng(0)
    cp = CP.of([rng.normal(size=(3, 128)) for _ in range(3)])
    root, voxels = rng.normal(size=(len(cp.profiles), 20)), rng.integers(128**3, size=9)
    tracemalloc.start()
    variances = sandwich.voxel_variances(cp, root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * variances.nbytes
    assert_allclose(variances.flat[voxels], ((sandwich.voxel_gradients(cp, voxels) @ root) ** 2).sum(axis=1))


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_constant_and_masked_voxels_are_not_tested(method):
    mask = np.ones((5, 4), bool)
    mask[4], mask[0, 3] = False, False
    scans, y = study(mask=mask)
    scans.images[:, 1, 1], mask[1, 1] = 7, False
    model = plain(scans, y)
    found = model.inference(scans, y, method, n_boot=8)
    assert_array_equal(found.std_error > 0, mask)
    assert np.isfinite(found.std_error).all()
    assert_array_equal([found.p_value[~mask], found.q_value[~mask]], 1)
    assert_allclose(found.q_value[mask], stats.false_discovery_control(found.p_value[mask]))
    with pytest.raises(ValueError, match="only constant or masked"):
        model.region_test(scans, y, ~mask)


def test_effects_that_the_data_do_not_identify_have_infinite_errors():
    scans, y = study((3,))
    twins = Scans(scans.images[:, [0, 1, 2, 2]], scans.subjects, covariates=scans.covariates[:, [0, 1, 1]])
    found, single = (
        plain(twins, y, moments="plain").inference(twins, y),
        plain(scans, y, moments="plain").inference(scans, y),
    )
    assert_allclose(found.std_error, [*single.std_error[:2], np.inf, np.inf], rtol=1e-4)
    assert_allclose(found.table["std_error"], [*single.table["std_error"][:2], np.inf, np.inf], rtol=1e-4)
    assert_array_equal(found.p_value[2:], 1)


@pytest.mark.parametrize("method", ["kauermann-carroll", "mancl-derouen"])
def test_an_effect_that_one_subject_fits_alone_keeps_its_variance(method):
    scans, y = study((3,))
    scans = Scans(scans.images, scans.subjects, covariates=1.0 * (scans.subjects == 3))
    model = plain(scans, y)
    robust, trusting = (model.inference(scans, y, name).table["std_error"].iloc[1] for name in (method, "model"))
    assert robust == pytest.approx(trusting, rel=0.05)


def test_slabs_give_the_percentiles_of_whole_images(monkeypatch):
    rng = np.random.default_rng(0)
    draws = [CP.of([rng.normal(size=(rank % 3, size)) for size in (5, 3, 2)]) for rank in range(12)]
    monkeypatch.setattr(intervals, "SLAB", 150)
    expected = [*percentiles(np.array([cp.image() for cp in draws]), 0.8), np.full((5, 3, 2), 2 / 3)]
    assert_allclose(intervals._summarise(draws, (5, 3, 2), 0.8), expected, atol=1e-12)


def test_the_bootstrap_agrees_with_the_formula():
    scans, y = study((3,), 120)
    model, region = plain(scans, y), np.array([True, False, False])
    formula, drawn = model.inference(scans, y), model.inference(scans, y, "bootstrap", n_boot=60)
    assert_allclose(drawn.std_error, formula.std_error, rtol=0.3)
    assert_allclose(drawn.table["std_error"], formula.table["std_error"], rtol=0.3)
    assert_allclose(model.region_test(scans, y, region, "bootstrap", n_boot=60).ci_low, drawn.ci_low[0])


def test_copies_of_a_subject_are_distinct_but_share_a_fold_and_the_images(monkeypatch):
    scans, y = study((3,), 12)
    model, seen = plain(scans, y), []
    monkeypatch.setattr(TensorGEERegressor, "_fit_rows", lambda _, *given: seen.append(given) or model)
    training.Training.of(model, scans, y, None, None).refits(lambda fitted: fitted, 3)
    assert len(seen) == 3
    for resample, responses, _, folds, _ in seen:
        assert resample.images is scans.images
        assert_array_equal(responses, y[resample.rows])
        assert_array_equal(folds, scans.subjects[resample.rows])
        copies = [resample.rows[resample.subjects == label] for label in np.unique(resample.subjects)]
        assert len(copies) == 12 > len(set(folds))
        for rows in copies:
            assert_array_equal(rows, np.flatnonzero(scans.subjects == scans.subjects[rows[0]]))


@pytest.mark.parametrize("settings", [{"rank": 2, "penalty": "scad"}, {"rank": "auto", "penalty": None}])
def test_a_selection_is_repeated_or_declared(settings):
    scans, y = study()
    model = TensorGEERegressor(**settings).fit(scans, y)
    assert model.inference(scans, y).method == "debiased"
    found = model.inference(scans, y, "bootstrap", n_boot=2)
    assert (found.method, found.conditional) == ("bootstrap", False)
    assert_array_equal(found.selection_frequency[:2, :2], 1)
    with pytest.warns(UserWarning, match="conditional"):
        found = model.inference(scans, y, "kauermann-carroll")
    assert found.conditional
    assert_array_equal(found.std_error > 0, model.coef_ != 0)


def test_an_empty_map_leaves_the_covariates():
    scans, y = study()
    found = plain(scans, y, 0, correlation="independence").inference(scans, y, "sandwich")
    peer = sm.GEE(y, sm.add_constant(scans.covariates), scans.subjects).fit()
    assert_allclose(found.table["std_error"], peer.bse, rtol=1e-5)
    assert_array_equal(found.p_value, np.ones((5, 4)))


def test_other_data_and_bad_arguments_are_refused():
    scans, y = study()
    model = plain(scans, y)
    for message, arguments in {
        "rows": (scans[1:], y[1:]),
        "mean image": (study(seed=1)[0], y),
        "does not solve": (scans, y[::-1]),
        "subjects": (Scans(scans.images, np.arange(len(y)), covariates=scans.covariates), y),
        "covariates": (Scans(scans.images, scans.subjects), y),
        "method='exact'": (scans, y, "exact"),
        "level=95": (scans, y, "auto", 95),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.inference(*arguments)
    for region in (np.ones((2, 2)), np.zeros((5, 4)), None):
        with pytest.raises(ValueError, match="region"):
            model.region_test(scans, y, region)
    order = np.random.default_rng(0).permutation(len(y))
    assert_allclose(model.inference(scans[order], y[order]).std_error, model.inference(scans, y).std_error)


@pytest.mark.parametrize("method", ["auto", "bootstrap"])
def test_reduced_images_give_the_errors_of_their_block_sums(method):
    scans, y = study((6, 4))
    sums = Scans(scans.images.reshape(-1, 3, 2, 2, 2).sum(axis=(2, 4)), scans.subjects, covariates=scans.covariates)
    model, small, block = plain(scans, y, downsample=2), plain(sums, y), np.ones((2, 2))
    found, expected = model.inference(scans, y, method, n_boot=5), small.inference(sums, y, method, n_boot=5)
    assert_allclose(found.std_error, np.kron(expected.std_error, block), rtol=1e-3)
    assert_allclose(found.table, expected.table, rtol=1e-3, atol=1e-9)
    region = np.eye(3, 2)
    test = model.region_test(scans, y, np.kron(region, block), method, n_boot=5)
    assert_allclose(test.std_error, small.region_test(sums, y, region, method, n_boot=5).std_error, rtol=1e-3)


def test_the_bootstrap_takes_labels_as_text():
    scans, y = study((3,))
    labels = np.where(y + np.random.default_rng(0).normal(0, 3, len(y)) > np.median(y), "ill", "well")
    model = TensorGEEClassifier(1, penalty=None).fit(scans, labels)
    found = model.inference(scans, labels, "bootstrap", n_boot=10)
    assert ((found.ci_low < model.coef_) & (model.coef_ < found.ci_high)).all()
