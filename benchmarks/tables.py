"""What the rows of models for tables share: a fit is judged by its predictions for new rows."""

from functools import partial

import numpy as np
from rscript import r_peer
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LassoCV
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GridSearchCV
from timing import compare, python_peer, row


def held_out(data, labels, fitted):
    """The error of a fitted model, or of R's predictions."""
    predicted = (fitted if isinstance(fitted, np.ndarray) else fitted.predict(data.new_X)).ravel("F")
    truth = data.new_y.ravel("F")
    name, error = ("error rate", np.mean(predicted != truth)) if labels else ("RMSE", rmse(truth, predicted))
    notes = [f"test {name} {error:.3g}"]
    if hasattr(fitted, "route_"):
        notes.append(f"{fitted.support_.sum()} kept, d={fitted.n_components_}, {fitted.route_} route")
    return ", ".join(notes if getattr(fitted, "converged_", True) else [*notes, "NOT converged"])


def gram_floor(X):
    """The smaller Gram matrix and its eigenvectors, which any envelope needs."""
    return np.linalg.eigh(X.T @ X if len(X) > X.shape[1] else X @ X.T)


@row
def fit_row(model, data, *peers, floor=gram_floor):
    """Each of `peers` makes a Peer from the data."""
    score = partial(held_out, data, is_classifier(model))
    fit = partial(model.fit, data.X, data.y)
    return compare(fit, score, [peer(data) for peer in peers], partial(floor, data.X)) | {"shape": data.shape}


def estimator(name, model):
    return lambda data: python_peer(name, partial(clone(model).fit, data.X, data.y))


def in_r(call, result):
    return lambda data: r_peer(call, result, X=data.X, Y=data.y, new=data.new_X)


def glmnet(family, link=None):
    kind = "class" if family in ("binomial", "multinomial") else "response"
    chosen = f'{family}("{link}")' if link else f'"{family}"'
    result = f'predict(fit, new, s = "lambda.min", type = "{"response" if link else kind}")'
    return in_r(f"glmnet::cv.glmnet(X, Y, family = {chosen})", f"{result} > 0.5" if link else result)


lasso = estimator("LassoCV", LassoCV())
tuned_pls = estimator(
    "GridSearchCV(PLSRegression)", GridSearchCV(PLSRegression(scale=False), {"n_components": range(1, 11)})
)
