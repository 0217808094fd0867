import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import nibabel
import numpy as np
import pytest
from matplotlib.backend_bases import MouseEvent
from nibabel import orientations
from report.pages import spectra

from widefit import (
    SIMPLS,
    EnvelopePLSClassifier,
    EnvelopePLSRegressor,
    Scans,
    SparsePLS,
    Spectra,
    TensorGEERegressor,
    plot,
)
from widefit.datasets import make_envelope, make_scans
from widefit.plot.style import styled


def value_at(ax, x, y):
    """The coefficient that a reader finds at these coordinates of a panel."""
    return ax.images[-1].get_cursor_data(MouseEvent("", ax.figure.canvas, *ax.transData.transform((x, y))))


@pytest.mark.parametrize("codes", ["RAS", "LPS", "SLA", "PIR"])
def test_slices_are_in_millimetres_however_the_file_is_stored(codes):
    truth, affine = np.zeros((6, 5, 4)), nibabel.affines.from_matvec(np.diag([2.0, 3, 5]), [-6, -9, 10])
    truth[1, 3, 2] = 1
    turn = orientations.axcodes2ornt(codes)
    turn = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), turn)
    data = make_scans(truth, 60, 1, n_covariates=0, noise=0.01)
    images = [nibabel.Nifti1Image(image, affine).as_reoriented(turn) for image in data.images]
    figure = plot.coefficient_map(TensorGEERegressor(1, penalty=None).fit(Scans(images, data.subjects), data.y))
    figure.draw_without_rendering()
    titles = ["Sagittal, x = -4 mm", "Coronal, y = 0 mm", "Axial, z = 20 mm"]
    assert [ax.get_title("left") for ax in figure.axes[:3]] == titles
    for ax, point in zip(figure.axes, [(0, 20), (-4, 20), (-4, 0)] * 2, strict=False):
        assert value_at(ax, *point) == pytest.approx(1, abs=0.02)
        across, up = np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0)[0]
        assert across == pytest.approx(up)
        assert across > 0
    assert figure.axes[2].get_xlim() == (-7, 5)
    assert [text.get_text() for text in sorted(figure.axes[2].texts, key=lambda t: t.get_position())] == ["L", "R"]


def test_the_spectrum_shades_exactly_the_kept_columns():
    X, y = spectra()
    model = SparsePLS(1, 0.7, preprocess=Spectra(wavelengths=(1004, 1050))).fit(X.iloc[:, ::-1], y)
    top, ax = plot.coefficients(model).axes
    assert top.get_xlim() == (1003, 1051)
    np.testing.assert_allclose(top.lines[0].get_ydata(), X.mean()[2:26])
    spans = [path.vertices[:, 0] for path in top.collections[0].get_paths()]
    assert [any(span.min() < at < span.max() for span in spans) for at in model.axis_] == model.support_.tolist()
    np.testing.assert_array_equal(ax.lines[-1].get_xydata()[::-1], np.c_[model.axis_, model.coef_][model.support_])


def test_the_dot_plot_names_the_largest():
    data = make_envelope(40, 30)
    model = SIMPLS(2).fit(data.data, data.target.ravel())
    (ax,) = plot.coefficients(model).axes
    largest = np.argsort(-np.abs(model.coef_))[:20]
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"column {j}" for j in largest]
    np.testing.assert_array_equal(ax.lines[-1].get_xdata(), model.coef_[largest])


def test_selection_marks_the_choice():
    data, study = make_envelope(80, 8), make_scans(np.ones((4, 4)), 40, 2)
    envelope = EnvelopePLSRegressor(criterion="bic").fit(data.data, data.target)
    tensor = TensorGEERegressor(penalty=None).fit(Scans(study.images, study.subjects, None, study.covariates), study.y)
    for model, chosen in ((envelope, envelope.n_components_), (tensor, tensor.rank_)):
        curve, mark = plot.selection(model).axes[0].lines
        assert mark.get_xdata()[0] == chosen == curve.get_xdata()[np.argmin(curve.get_ydata())]
    with pytest.raises(ValueError, match="compared no candidates"):
        plot.selection(SIMPLS(1).fit(data.data, data.target))


def test_predictions_are_the_held_out_ones_and_the_style_does_not_leak(calibration):
    *_, y, validation = calibration
    before = matplotlib.rcParams["font.size"]
    points = plot.predictions(validation).axes[0].lines[-1].get_xydata()
    np.testing.assert_array_equal(points, np.c_[y, validation.predictions["widefit"]])
    assert matplotlib.rcParams["font.size"] == before
    with pytest.raises(ValueError, match="Use predictions"):
        plot.roc(validation)


def test_pyplot_is_not_imported():
    code = "import sys, widefit.plot; print({'matplotlib.pyplot'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.filterwarnings("ignore:The scores separate")
def test_scores_are_marked_by_class_and_loadings_name_the_largest():
    rng, y = np.random.default_rng(0), np.array(["a", "b", "c"] * 15)
    X = rng.standard_normal((45, 8)) + np.c_[y == "a", y == "b", np.zeros((45, 6))] * 2
    model = EnvelopePLSClassifier(2, 0).fit(X, y)
    (ax,) = plot.scores(model, X, y).axes
    assert [text.get_text() for text in ax.get_legend().texts] == ["a", "b", "c"]
    np.testing.assert_allclose(ax.collections[1].get_offsets(), model.transform(X)[y == "b"])
    (ax,) = plot.loadings(model).axes
    expected = np.linalg.lstsq(model.transform(X), X - X.mean(axis=0))[0]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, expected)
    assert ax.texts[0].get_text() == f"column {np.hypot(*expected).argmax()}"


def test_threads_leave_no_style_behind():
    before, pause = matplotlib.rcParams["font.size"], styled(time.sleep)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(pause, [0.02, 0.05]))
    assert matplotlib.rcParams["font.size"] == before
