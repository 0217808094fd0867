"""Tensor GEE in each of its forms, beside its peers and one plain read of the images."""

from functools import partial

import numpy as np
import statsmodels.api as sm
import tensor_hard
from rscript import r_peer
from tensorly.regression import CPRegressor
from timing import compare, python_peer, row
from workloads import RUN, VISITS, error_of, scans_of, sized, study

from widefit import TensorGEEClassifier, TensorGEERegressor
from widefit.datasets import make_scans

RANK = 2


def fit(study):
    return TensorGEERegressor(RANK, penalty=None, correlation="exchangeable").fit(scans_of(study), study.y)


def relative_error(coef, study):
    return error_of(coef, study.coef)


def by_tensorly(study):
    """Its defaults, but silent and seeded. It takes no covariates and no correlation."""
    return CPRegressor(RANK, random_state=0, verbose=0).fit(study.images, study.y).weight_tensor_


def by_statsmodels(study, columns):
    """The coefficients of `columns` (rows, k) in an exchangeable GEE that also has the covariates."""
    design = np.column_stack([columns, np.ones(len(columns)), study.covariates])
    found = sm.GEE(study.y, design, study.subjects, cov_struct=sm.cov_struct.Exchangeable()).fit()
    return found.params[: columns.shape[1]]


def by_blocks(study):
    """The paper's algorithm for matrices: a GEE for each mode in turn, until B moves by 1e-4 of itself."""
    factors, image = list(np.random.default_rng(0).standard_normal((2, study.images.shape[1], RANK))), 0
    for _ in range(50):
        for mode, images in enumerate((study.images, study.images.mT)):
            factors[mode] = by_statsmodels(study, (images @ factors[1 - mode]).reshape(len(images), -1)).reshape(
                -1, RANK
            )
        image, before = factors[0] @ factors[1].T, image
        if np.linalg.norm(image - before) < 1e-4 * np.linalg.norm(image):
            break
    return image


def score(study, found):
    if isinstance(found, np.ndarray):
        return f"relative error of B {relative_error(found, study):.3f}"
    ending = "" if found.converged_ else ", NOT converged"
    return f"{score(study, found.coef_)}, rank {found.rank_}, penalty {found.penalty_}{ending}"


@row
def fit_row(model, study, *peers):
    flat = study.images.reshape(len(study.y), -1)
    found = compare(lambda: model.fit(scans_of(study), study.y), partial(score, study), peers, lambda: flat @ flat[0])
    return found | {"shape": study.shape}


def tensorly(study):
    return python_peer("tensorly CPRegressor", partial(by_tensorly, study))


def workload_rows():
    A, B = study("cross", (64, 64), 500), study("cubes", (32, 32, 32), 200)
    blocks = python_peer("block relaxation over statsmodels", partial(by_blocks, A))
    yield fit_row("Tensor A, rank given", TensorGEERegressor(RANK, penalty=None), A, tensorly(A))
    yield fit_row("Tensor A, automatic", TensorGEERegressor(), A, blocks)
    yield fit_row("Tensor B, rank given", TensorGEERegressor(RANK, penalty=None), B, tensorly(B))
    yield fit_row("Tensor B, automatic", TensorGEERegressor(), B)
    smooth = study("cubes", (24, 24, 24), 200, mean=1000, smooth=1.5, dtype=np.float32)
    yield fit_row("Tensor, smooth float32 with mean 1000, rank given", TensorGEERegressor(RANK, penalty=None), smooth)
    yield fit_row("Tensor, smooth float32 with mean 1000, automatic", TensorGEERegressor(), smooth)


def option_rows():
    make = partial(study, "cross", (32, 32), 300)
    data = make()
    for correlation in ("independence", "exchangeable", "ar1", "unstructured", "auto"):
        model = TensorGEERegressor(RANK, penalty=None, correlation=correlation)
        yield fit_row(f"Tensor, {correlation} correlation", model, data, tensorly(data))
    for penalty in ("ridge", "lasso", "scad", "smooth", "fused"):
        yield fit_row(f"Tensor, tuned {penalty} penalty", TensorGEERegressor(RANK, penalty=penalty), data)
    for criterion in ("qic", "cv"):
        yield fit_row(f"Tensor, rank by {criterion}", TensorGEERegressor(penalty=None, criterion=criterion), data)
    for family in ("poisson", "gamma"):
        yield fit_row(f"Tensor, {family}", TensorGEERegressor(RANK, penalty=None, family=family), make(family=family))
    labels = make(family="binomial")
    yield fit_row("Tensor, binomial", TensorGEEClassifier(RANK, penalty=None), labels)
    yield fit_row("Tensor, binomial, automatic", TensorGEEClassifier(), labels)


def one_way_rows():
    rows = sized(100_000, 4000)
    data = make_scans(np.linspace(-1, 1, 10), rows // VISITS, VISITS, n_covariates=2, random_state=RUN.seed)
    data.shape = f"{rows} rows, 12 columns"
    call = 'geepack::geeglm(y ~ X + Z, id = c(id), corstr = "exchangeable")'
    peers = (
        python_peer("statsmodels GEE", partial(by_statsmodels, data, data.images)),
        r_peer(call, "coef(fit)[1 + seq_len(ncol(X))]", y=data.y, X=data.images, Z=data.covariates, id=data.subjects),
    )
    yield fit_row("One-way GEE", TensorGEERegressor(1, penalty=None), data, *peers)


def rows():
    yield from workload_rows()
    yield from option_rows()
    yield from one_way_rows()
    yield from tensor_hard.rows()
