"""The tensor default on imaging tasks: `python benchmarks/image_defaults.py {brains,clusters,real} FOLDER`.

FOLDER holds `tasks/brains.py`, `tasks/images` and `tensor/data`. Times are CPU seconds on one thread.

"brains" gives the held-out RMSE, the map's correlation with the truth, and the time of a fit. Run it with another
release on PYTHONPATH to compare. "clusters" counts the draws in which `association` finds a focal effect, and times the
inference beside nilearn's. "real" gives held-out errors beside those of ridge regression on the flat images, tuned in
folds of subjects. For classes the error is the root of the mean squared distance between probability and label.
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import GroupKFold
from threadpoolctl import threadpool_limits

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor

STUDIES = ("dti_pasat", "covid_serology", "eeg_tres", "eeg_trials", "haxby_face_house")
RIDGES = np.logspace(-5, 2, 29)


def brains(folder, seeds):
    source, results = runpy.run_path(str(folder / "tasks/brains.py")), []
    for effect in source["EFFECTS"]:
        for seed in range(seeds):
            study = source["make"](effect, seed)
            scans, seen = Scans(study.images, study.subjects, study.times, study.covariates, study.mask), slice(600)
            if not results:
                TensorGEERegressor(1, penalty=None).fit(scans[seen], study.y[seen])
            model, seconds = timed(TensorGEERegressor().fit, scans[seen], study.y[seen])
            errors = model.predict(scans[600:]) - study.y[600:]
            likeness = np.corrcoef(model.coef_[study.mask], study.coef[study.mask])[0, 1] if model.coef_.any() else 0
            results.append([np.sqrt(np.mean(errors**2)), likeness, seconds])
        print(
            effect, "RMSE {:.3f}, correlation {:.3f}, {:.2f} s".format(*np.mean(results[-seeds:], axis=0)), flush=True
        )
    print("mean RMSE {:.3f}, correlation {:.3f}, {:.2f} s".format(*np.mean(results, axis=0)))


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def clusters(folder, seeds):
    from nilearn.mass_univariate import permuted_ols

    make = runpy.run_path(str(folder / "tasks/brains.py"))["make"]
    for effect in ("hippocampus", "network", "sphere"):
        results = []
        for seed in range(seeds):
            study = make(effect, seed, n=150)
            scans = Scans(study.images, study.subjects, study.times, study.covariates, study.mask)
            model, fitting = timed(TensorGEERegressor().fit, scans, study.y)
            found, mapping = timed(model.association, scans, study.y)
            inference, adjusting = timed(model.inference, scans, study.y)
            table, truth = inference.table.iloc[1:], [-0.08, 0.8, -0.3]
            covered = np.mean((table["ci_low"] <= truth) & (truth <= table["ci_high"]))
            results.append([found.labels[study.coef != 0].any(), covered, fitting, mapping, adjusting])
        words = (
            "cluster on it in {:.0%}; covariates covered {:.0%}; fit {:.2f} s, association {:.2f} s, inference {:.2f} s"
        )
        print(effect, words.format(*np.mean(results, axis=0)), flush=True)
    # It needs independent rows, so it gets each subject's mean, which is a quarter of the data.
    means = [
        own.reshape(150, 4, -1).mean(axis=1) for own in (study.y, study.images[:, study.mask], study.covariates[:, :2])
    ]
    print(f"permuted_ols, as many permutations: {timed(permuted_ols, *means, n_perm=2000, random_state=0)[1]:.2f} s")


def ridge_path(X, y, new, standardise):
    """The predictions (ridges, new rows) at each share of the total variance."""
    spread = np.where(X.std(axis=0) > 0, X.std(axis=0), 1) if standardise else 1
    X, new = (X - X.mean(axis=0)) / spread, (new - X.mean(axis=0)) / spread
    values, vectors = np.linalg.eigh(X @ X.T)
    return y.mean() + (y - y.mean()) @ vectors / (values + RIDGES[:, None] * values.sum()) @ (new @ X.T @ vectors).T


def tuned_ridge(X, y, groups, new, standardise):
    folds = GroupKFold(5).split(X, y, groups)
    losses = sum(np.square(ridge_path(X[a], y[a], X[b], standardise) - y[b]).sum(axis=1) for a, b in folds)
    return ridge_path(X, y, new, standardise)[losses.argmin()]


def real_tasks(folder):
    """Each task's name, images, responses, subjects and folds."""
    for name in STUDIES:
        with np.load(folder / "tensor/data" / f"{name}.npz") as data:
            yield name, data["X"], data["y"].astype(float), data["subject"], data["subject"] % 5
    for path in sorted((folder / "tasks/images").glob("*.npz")):
        with np.load(path) as data:
            yield path.stem, data["X"], data["y"], data["groups"], data["fold"]


def real(folder, _):
    print(
        "| Task | Default | Ridge | Standardised ridge | Over the better ridge | Seconds a fit | 95% intervals cover |"
    )
    for name, images, y, subjects, folds in real_tasks(folder):
        scans, flat, has_classes = Scans(images, subjects), images.reshape(len(y), -1).astype(float), len(set(y)) == 2
        found, covered, seconds = np.zeros((3, len(y))), [], []
        for test in (folds == fold for fold in range(folds.max() + 1)):
            start = time.process_time()
            model = (TensorGEEClassifier if has_classes else TensorGEERegressor)().fit(scans[~test], y[~test])
            seconds.append(time.process_time() - start)
            found[0, test] = model.predict_proba(scans[test])[:, 1] if has_classes else model.predict(scans[test])
            for standardise in (0, 1):
                peer = tuned_ridge(flat[~test], y[~test], subjects[~test], flat[test], standardise)
                found[1 + standardise, test] = peer.clip(0, 1) if has_classes else peer
            if not has_classes:
                low, high = model.predict_interval(scans[test])
                covered += list((low <= y[test]) & (y[test] <= high))
        errors = np.sqrt(np.mean(np.square(found - y)[:, folds >= 0], axis=1))
        cells = [f"{error:.4g}" for error in errors] + [
            f"{errors[0] / errors[1:].min():.3f}",
            f"{np.mean(seconds):.2f}",
        ]
        print("|", " | ".join([name, *cells, f"{np.mean(covered):.1%}" if covered else "-"]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", choices=["brains", "clusters", "real"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=6, help="for each simulated effect")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        {"brains": brains, "clusters": clusters, "real": real}[arguments.tasks](arguments.folder, arguments.seeds)
