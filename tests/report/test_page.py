import numpy as np
import pandas as pd
import pytest
from report.pages import Page, spectra
from scipy import special
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widefit import (
    SIMPLS,
    EnvelopePLSClassifier,
    EnvelopePLSRegressor,
    Scans,
    SparsePLS,
    Spectra,
    TensorGEEClassifier,
    TensorGEERegressor,
)
from widefit.datasets import make_envelope, make_scans
from widefit.report.blocks import number
from widefit.report.methods import paragraph
from widefit.report.table_models import TableStudy
from widefit.validation import evaluate, validate

AWKWARD = ["<script>alert(1)</script>", "$x$ and $\\bad{$", "脂肪 वसा", "_a & b\x01"]


def test_a_validated_calibration(write, calibration):
    model, X, y, validation = calibration
    ids, inference = [f"s{row}" for row in range(len(y))], model.inference(X, y, "bootstrap", n_boot=5)
    options = {"responses": ["fat"], "ids": ids, "account": {"Left out": "2 rows"}, "warnings": ["Take care."]}
    page = Page(write(model, X, y, validation=validation, inference=inference, **options))
    order = "Verdict,Warnings,Held-out predictions,Coefficients,Components,Selection,Inference,Outliers,Data,Methods"
    assert list(page.sections) == order.split(",")
    assert validation.verdict in page.sections["Verdict"]
    rmse = np.sqrt(np.mean((validation.predictions["widefit"][:, 0] - y) ** 2))
    assert float(page.rows["Verdict"][1][1]) == pytest.approx(rmse, rel=5e-3)
    assert {"Wavelength (nm)", "Observed fat", "s11"} <= set(page.labels)
    _, farthest, *others = page.rows["Outliers"]
    assert farthest[0] == "s11"
    assert ["s7", "fat"] in [row[:2] for row in others]
    assert page.rows["Data"] == [["Left out", "2 rows"]]
    for name, estimate, *_ in page.rows["Inference"][1:]:
        assert float(estimate) == pytest.approx(model.coef_[X.columns.get_loc(name)], rel=5e-3)
    assert "de Jong S (1993)" in page.sections["Methods"]
    assert "Zhu" not in page.sections["Methods"]


def test_without_validation_no_error_is_claimed(write):
    X, y = spectra()
    model = EnvelopePLSRegressor(0).fit(X, y)
    model.converged_ = False
    page = Page(write(model, X, y))
    assert "Validation was skipped" in page.sections["Verdict"]
    assert not any("RMSE" in text or "R²" in text for text in [*page.sections.values(), *page.labels])
    assert "No predictor was kept" in page.sections["Coefficients"]
    assert "--inference" in page.sections["Inference"]
    assert "did not converge" in page.sections["Warnings"]
    assert "did not converge" in page.sections["Methods"]


def test_text_stays_text(write):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(30, 4)), columns=AWKWARD)
    y = X @ np.ones((4, 4)) + rng.normal(size=(30, 4))
    texts = {"responses": AWKWARD, "warnings": AWKWARD, "account": {text: text for text in AWKWARD}}
    page = Page(write(SIMPLS(2).fit(X, y), X, y, ids=AWKWARD[:3] * 10, **texts))
    assert "script" not in page.tags
    assert {*AWKWARD[:3], "_a & b "} <= set(page.labels)
    assert page.rows["Data"] == [[text, text] for text in AWKWARD]


@pytest.mark.filterwarnings("ignore:The scores separate")
def test_three_classes(write):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = np.array(AWKWARD[:3])[(X + rng.normal(size=X.shape)).argmax(axis=1)]
    model = EnvelopePLSClassifier(2, 0).fit(X, y)
    validation = validate(model, X, y, cv=2)
    page = Page(write(model, X, y, validation=validation, inference=model.inference(X, y)))
    counts = [[int(cell) for cell in row[1:4]] for row in page.rows["Held-out predictions"][1:]]
    predicted = model.classes_[validation.predictions["widefit"].argmax(axis=1)]
    assert counts == confusion_matrix(y, predicted).tolist()
    assert page.rows["Inference"][0][:2] == ["Class", "Predictor"]
    assert "multinomial" in page.sections["Methods"]


def test_many_responses_and_columns_give_a_small_page(write):
    X, _ = spectra(12, 50_000)
    y = X.to_numpy()[:, ::500]
    path = write(SparsePLS(2, 0.5).fit(X, y), X, y)
    assert path.stat().st_size < 500_000
    assert "Coefficient / largest in its row" in Page(path).labels


def test_thousands_of_bands_give_a_small_page(write):
    X, y = spectra(12, 20_000)
    X += np.random.default_rng(1).normal(scale=10, size=X.shape)
    model = SparsePLS(1, 0.3).fit(X, y)
    path = write(model, X, y)
    assert f"Of {len(model.bands_):,}, the 30 widest" in Page(path).sections["Coefficients"]
    assert len(model.bands_) > 1000
    assert path.stat().st_size < 500_000


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({"criterion": "aic"}, ["sample covariance of all"], ["averag", "Unlike"]),
        ({"n_components": 2, "alpha": 0}, ["had 2 components"], ["lasso", "ridge"]),
        ({"covariance": "ridge", "alpha": 0}, ["by ridge regression"], ["screened", "Zhu", "component"]),
        ({"covariance": "ridge", "n_components": 2, "alpha": 0}, ["Zhu", "Unlike"], ["screened"]),
        ({"support": [0, 1], "scale": True}, ["specified in advance", "unit variance"], ["lasso"]),
        ({"alpha": 0, "preprocess": Spectra(window=5)}, ["Savitzky-Golay smoothing"], ["unit variance"]),
        ({"covariates": [1], "offset": 2}, ["from 6 predictors", "for column 1", "offset was column 2"], ["weighted."]),
    ],
)
def test_the_methods_follow_the_route(options, said, unsaid):
    data = make_envelope(60, 8)
    model = EnvelopePLSRegressor(**options).fit(data.data, data.target)
    text = paragraph(TableStudy(model, data.data, data.target, [], ["y"]))
    assert [words for words in [*said, *unsaid, model.selection_rule_] if words in text] == [
        *said,
        model.selection_rule_,
    ]


def test_an_average_lists_its_members_beside_the_paper_s_estimator(write):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 60))
    y = X.sum(axis=1) + rng.normal(size=80)
    model = EnvelopePLSRegressor().fit(X, y, sample_weight=np.arange(80) % 2 + 1)
    path, table = write(model, X, y), model.selection_
    page, weights = Page(path), table["weight"][table["chosen"]].sort_values(ascending=False)
    assert "<title>Average of" in path.read_text(encoding="utf-8")
    assert [row[-1] for row in page.rows["Selection"][1:]] == [f"{own:.0%}" for own in weights]
    losses = table.groupby("route")["cv_loss"].min().map(number)
    assert f"{losses['stepwise']} for E-SPLS" in page.sections["Methods"]
    assert f"{losses['average']} for the average" in page.sections["Methods"]
    assert "Rows were weighted" in page.sections["Methods"]


def test_clusters_and_the_stability_of_the_map(write):
    truth = np.zeros((8, 8))
    truth[1:3, 4:7] = 1
    data = make_scans(truth, 120, 1, n_covariates=0, noise=0.1)
    scans = Scans(data.images, data.subjects)
    model = TensorGEERegressor(1, penalty=None).fit(scans, data.y)
    found, validation = model.association(scans, data.y), validate(model, scans, data.y, cv=3)
    validation.maps[0] = 0
    page = Page(write(model, scans, data.y, validation=validation, association=found))
    _, (_, peak, size, _, repeats), *_ = page.rows["Stability of the map"]
    assert (truth[tuple(map(int, peak.split(",")))], size, repeats) == (1, "6", "2 of 3")
    assert [int(row[2]) for row in page.rows["Association"][1:]] == found.clusters["size"].tolist() != []
    assert "flipping the subjects' signs" in page.sections["Methods"]


@pytest.mark.parametrize(
    ("shape", "rank", "correlation"),
    [((6,), 1, "ar1"), ((4, 3), 1, "unstructured"), ((3, 3, 3), 0, "independence"), ((3, 2, 3, 2), 1, "exchangeable")],
)
def test_images_of_any_order(write, shape, rank, correlation):
    data = make_scans(np.ones(shape), 30, 3, n_covariates=1, correlation=0.5)
    scans = Scans(data.images, data.subjects, data.times, pd.DataFrame({"age": data.covariates[:, 0]}))
    model = TensorGEERegressor(rank, penalty=None, correlation=correlation).fit(scans, data.y)
    page = Page(write(model, scans, data.y, inference=model.inference(scans, data.y)))
    assert list(page.sections)[-3:] == ["Working correlation", "Data", "Methods"]
    assert all(f"{value:.3f}" in page.sections["Working correlation"] for value in model.working_params_)
    assert [row[0] for row in page.rows["Inference"]] == ["Term", "intercept", "age"]
    assert f"rank {rank}" in page.sections["Methods"]
    assert "Kauermann G" in page.sections["Methods"]
    assert ("image is zero" in page.sections["Coefficients"]) == (rank == 0)


def test_two_classes_of_images(write):
    data = make_scans(np.ones((3, 3)), 40, 2, n_covariates=0, family="binomial")
    scans, y = Scans(data.images, data.subjects), np.where(data.y, "ill", "healthy")
    model = TensorGEEClassifier(1, penalty="ridge", alpha=20).fit(scans, y)
    page = Page(write(model, scans, y, validation=validate(model, scans, y, cv=2)))
    assert {"Detecting ill", "log odds of ill per unit of intensity"} <= set(page.labels)
    assert "kept subjects whole" in page.sections["Methods"]
    assert "positive coefficient makes “ill” more probable" in page.sections["Coefficients"]


def test_other_rows_are_refused(write, calibration):
    model, X, y, _ = calibration
    with pytest.raises(ValueError, match="ids has 2 rows"):
        write(model, X, y, ids=["a", "b"])
    with pytest.raises(ValueError, match="responses has 2 names"):
        write(model, X, y, responses=["a", "b"])


def test_numbers():
    values = [0.0, -0.0, 1.5, 99.99, 12345.6, 2e-7, np.inf]
    assert [number(value) for value in values] == ["0", "0", "1.50", "100", "12,346", "2.00e\N{MINUS SIGN}07", "inf"]


def test_an_external_test_of_a_pipeline(write):
    X, y = spectra(80)
    model = make_pipeline(StandardScaler(), SIMPLS(3)).fit(X[:50], y[:50])
    page = Page(write(model, X[50:], y[50:] + 0.1, validation=evaluate(model, X[50:], y[50:] + 0.1)))
    measures = dict(zip(*page.rows["Held-out predictions"], strict=True))
    assert float(measures["Bias"]) == pytest.approx(np.mean(model.predict(X[50:]) - y[50:]) - 0.1, rel=5e-3)
    assert "external test set of 30 rows" in page.sections["Methods"]
    assert "passed through StandardScaler" in page.sections["Methods"]


def test_rows_are_named_rightly_when_a_splitter_omits_some(write, calibration):
    model, X, y, _ = calibration
    validation = validate(model, X, y, cv=[(np.r_[:5, 25:45], np.arange(5, 25))])
    page = Page(write(model, X, y, validation=validation, ids=[f"s{row}" for row in range(45)]))
    assert ["s7", "y"] in [row[:2] for row in page.rows["Outliers"]]


def test_drop_out_is_in_the_verdict_with_the_weighted_effects_beside_the_plain(write):
    rng, (subjects, times) = np.random.default_rng(0), np.divmod(np.arange(600), 4)
    images = rng.standard_normal((150, 3))[subjects]
    y = images[:, 0] - times * (1 + images[:, 1]) + 2 * rng.standard_normal(150)[subjects] + rng.standard_normal(600)
    leaves = (rng.uniform(size=600) < special.expit(-2 - 0.6 * y)).reshape(150, 4)
    seen = (leaves.cumsum(axis=1) - leaves == 0).ravel()
    scans, y = Scans(images, subjects, times)[seen], y[seen]
    plain, weighted = (
        TensorGEERegressor(1, penalty=None, correlation="independence", time_effect=True, dropout=own).fit(scans, y)
        for own in (None, "weighted")
    )
    validation = validate(plain, scans, y, cv=2)
    page = Page(write(plain, scans, y, validation=validation))
    said = f"{1 - seen[3::4].mean():.0%} of the subjects left early, and their earlier responses predict who"
    assert said in validation.verdict
    assert page.sections["Verdict"].count(said) == 1
    assert list(map(float, page.rows["Drop-out"][1][1:])) == pytest.approx(
        [plain.time_coef_, weighted.time_coef_], 5e-3
    )
    assert "The map of change" in page.sections["Coefficients"]
    assert "covariates only" in validation.predictions


def test_the_short_list_has_its_false_discovery_rate(write):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(70, 90))).add_prefix("gene_")
    y = X["gene_40"] - X["gene_77"] + 0.5 * rng.normal(size=70)
    model = EnvelopePLSRegressor().fit(X, y)
    inference = model.inference(X, y)
    page = Page(write(model, X, y, inference=inference))
    header, *rows = page.rows["Inference"]
    listed = {row[0] for row in rows if row[header.index("q")].startswith("*")}
    assert {"gene_40", "gene_77"} <= listed == set(X.columns[inference.q_value <= 0.1])
    assert f"Of 90 tests, {len(listed)} pass a false discovery rate of 10%" in page.sections["Inference"]
    assert "Kept in refits" in header


def test_a_spectrum_is_tested_by_bands(write):
    X, y = spectra(40, 120)
    model = EnvelopePLSRegressor().fit(X, y)
    inference = model.inference(X, y)
    page, best = Page(write(model, X, y, inference=inference)), inference.bands.nsmallest(1, "p_value").iloc[0]
    assert page.rows["Inference"][1][0] == f"{best['start']:g}\N{EN DASH}{best['end']:g}"
    assert len(page.rows["Inference"]) == 1 + len(inference.bands)
    assert "No single wavelength" in page.sections["Inference"]
    both = pd.DataFrame({"fat": y, "water": -y + X.iloc[:, 60]})
    page = Page(write(model.fit(X, both), X, both, inference=model.inference(X, both)))
    assert {row[0] for row in page.rows["Inference"]} == {"Response", "fat", "water"}


def test_rows_of_no_weight_may_stay_in_the_table(write):
    (X, y), weights = spectra(), np.arange(45) % 3
    model = SIMPLS(2).fit(X, y, sample_weight=weights)
    assert "30 samples" in Page(write(model, X, y, sample_weight=weights)).sections["Methods"]
    with pytest.raises(ValueError, match="with sample_weight"):
        write(model, X, y)


def test_an_array_without_its_subjects_gets_no_weighted_refit(write):
    rng, (subjects, times) = np.random.default_rng(0), np.divmod(np.arange(600), 4)
    images = rng.standard_normal((600, 3))
    y = images[:, 0] - times + 2 * rng.standard_normal(150)[subjects] + rng.standard_normal(600)
    leaves = (rng.uniform(size=600) < special.expit(-2 - 0.6 * y)).reshape(150, 4)
    seen = (leaves.cumsum(axis=1) - leaves == 0).ravel()
    model = TensorGEERegressor(1, penalty=None).fit(images[seen], y[seen], groups=subjects[seen])
    section = Page(write(model, images[seen], y[seen])).sections["Drop-out"]
    assert "their earlier responses predict who" in section
    assert "weighted map" not in section
    assert "weighted map" in Page(write(model, Scans(images, subjects)[seen], y[seen])).sections["Drop-out"]
