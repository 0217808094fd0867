"""What a fitted model does: prediction, forecasts, inference, saving, validation and the report."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import root_mean_squared_error
from timing import compare, python_peer, row
from workloads import capped, scans_of, sized, study, table

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor, TensorGEERegressor, load, validate
from widefit.report import write_report

call_row = row(compare)


def rmse(truth):
    return lambda predicted: f"RMSE {root_mean_squared_error(truth, predicted):.3g}"


def spread(inference):
    return f"median standard error {np.median(inference.table['std_error']):.3g}"


def save_and_load(model, path):
    model.save(path)
    return load(path)


@row
def cores_row(model, X, y):
    def run(n_jobs):
        return model.set_params(n_jobs=n_jobs).inference(X, y, "bootstrap", n_boot=capped(60, 40))

    return compare(partial(run, 2), spread, [python_peer("the same on one core", partial(run, 1))])


def shared_rows(name, model, X, y, methods):
    for method in methods:
        yield call_row(f"{name}, {method} inference", partial(model.inference, X, y, method), spread)
    with TemporaryDirectory() as folder:
        yield call_row(f"{name}, save and load", partial(save_and_load, model, Path(folder, "model.npz")))
        yield call_row(f"{name}, report", partial(write_report, Path(folder, "report.html"), model, X, y))
    yield call_row(f"{name}, validate", partial(validate, model, X, y))
    yield cores_row(f"{name}, bootstrap on two cores", model, X, y)


def envelope_rows():
    data = table(sized(1000, 200), capped(100, 20), 3)
    name, X, y = f"Envelope {data.shape}", data.X, data.y
    model, rival = EnvelopePLSRegressor(2).fit(X, y), PLSRegression(2, scale=False).fit(X, y)
    for method, score in (("predict", rmse(y)), ("transform", None)):
        peer = python_peer("PLSRegression", partial(getattr(rival, method), X))
        yield call_row(f"{name}, {method}", partial(getattr(model, method), X), score, [peer], lambda: X @ X[0])
    yield call_row(f"{name}, distances", partial(model.distances, X), floor=lambda: X @ X[0])
    yield from shared_rows(name, model, X, y, ["asymptotic"])
    data = table(sized(1000, 200), capped(100, 20), family="binomial")
    name, classifier = f"Envelope logit {data.shape}", EnvelopePLSClassifier(2).fit(data.X, data.y)
    yield call_row(f"{name}, predict_proba", partial(classifier.predict_proba, data.X))
    yield call_row(f"{name}, inference", partial(classifier.inference, data.X, data.y), spread)


def tensor_rows():
    data = study("cross", (32, 32), 300)
    name, scans, y, last = f"Tensor {data.shape}", scans_of(data), data.y, data.times == data.times.max()
    model, flat = TensorGEERegressor(2, penalty=None).fit(scans, y), data.images.reshape(len(y), -1)
    yield call_row(f"{name}, predict", partial(model.predict, scans), rmse(y), floor=lambda: flat @ flat[0])
    forecast = partial(model.forecast, scans[last], scans[~last], y[~last])
    yield call_row(f"{name}, forecast", forecast, rmse(y[last]), floor=lambda: flat @ flat[0])
    yield from shared_rows(name, model, scans, y, ["model", "sandwich", "kauermann-carroll", "mancl-derouen"])


def rows():
    yield from envelope_rows()
    yield from tensor_rows()
