"""The envelope's mathematics written plainly, with no code from the package. Bases are rows, (d, p)."""

import numpy as np
import pandas as pd


def matrices(X, Y):
    """Square roots of S_X|Y and of the inverse of S_X, which keep their digits on collinear data."""
    X, Y = X - X.mean(axis=0), (Y - Y.mean(axis=0)).reshape(len(X), -1)
    residuals = X - Y @ np.linalg.lstsq(Y, X)[0]
    return residuals / np.sqrt(len(X)), np.linalg.inv(np.linalg.qr(X, mode="r")).T * np.sqrt(len(X))


def objective(X, Y, G):
    logs = [2 * np.log(np.linalg.svd(A @ G.T, compute_uv=False)).sum() for A in (*matrices(X, Y), np.eye(X.shape[1]))]
    return logs[0] + logs[1] - 2 * logs[2]


def gradient(X, Y, G):
    terms = [np.linalg.pinv(A @ G.T) @ A for A in (*matrices(X, Y), np.eye(X.shape[1]))]
    return 2 * (terms[0] + terms[1] - 2 * terms[2])


def optimality_gap(model, X, Y):
    """The largest distance of a predictor's negative gradient from the subgradients of its penalty."""
    free = model.penalty_weights_ > 0
    G = np.linalg.solve(model.components_[:, ~free], model.components_)
    slope, G = gradient(X, Y, G)[:, free], G[:, free]
    penalty, lengths = model.alpha_ * model.penalty_weights_[free], np.linalg.norm(G, axis=0)
    gaps = np.linalg.norm(slope + penalty * G / np.where(lengths > 0, lengths, 1), axis=0)
    return np.max(gaps - penalty * (lengths == 0))


def read(path, responses):
    """X and Y from a table whose first columns are the responses."""
    table = pd.read_csv(path).to_numpy()
    return table[:, responses:], table[:, :responses]
