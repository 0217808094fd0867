"""A simulated study of grey matter and memory. The anatomy is drawn from ellipsoids, and comes from no real brain."""

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.utils import Bunch

from widefit.core.checks import check_number
from widefit.core.types import Array

# The field of view in millimetres, from the left, back and bottom, about as in MNI space.
LOW, HIGH = np.array([-72, -104, -48]), np.array([72, 72, 80])
# Each region's centre on the right side, and its semi-axes.
REGIONS = {
    "hippocampus": ((28, -20, -16), (11, 20, 11)),
    "precuneus": ((10, -60, 44), (13, 16, 16)),
    "thalamus": ((12, -18, 8), (10, 14, 10)),
}
SITES = ("Leiden", "Lyon", "Malmo", "Porto", "Turin")
# A subject's visits share this part of the variance of their anatomy.
LIKENESS = 0.9


def make_brains(n_subjects: int = 100, n_visits: int = 3, *, voxel_size: float = 8, random_state: int = 0) -> Bunch:
    """Simulate yearly grey-matter maps and a memory score, at five sites.

    More grey matter in the hippocampi gives a higher score, and more in the precunei a slower decline. Age, sex, site
    and a drug's dose act on the score, and age and site on the images too. `voxel_size` is in millimetres.

    Returns
    -------
    A Bunch with images (rows, p1, p2, p3); visits, a DataFrame of subject, years, age, sex, site, dose and score;
    affine; and, shaped like one image, mask, the true coef and slope_coef, and an atlas with atlas_names.
    """
    check_number("n_subjects", n_subjects, 2, whole=True)
    check_number("n_visits", n_visits, 1, whole=True)
    check_number("voxel_size", voxel_size, 1, 16)
    rng, shape = np.random.default_rng(random_state), tuple(np.ceil((HIGH - LOW) / voxel_size).astype(int))
    affine = np.diag([voxel_size, voxel_size, voxel_size, 1.0])
    affine[:3, 3] = (LOW + HIGH - voxel_size * (np.array(shape) - 1)) / 2
    grey, atlas, names = _anatomy(np.moveaxis(np.indices(shape), 0, -1) * voxel_size + affine[:3, 3])

    def fields(count: int, width: float) -> Array:
        smooth = ndimage.gaussian_filter(
            rng.normal(size=(count, *shape)), width / voxel_size, mode="wrap", axes=(1, 2, 3)
        )
        return np.asarray(smooth / smooth.std())

    who, years = np.repeat(np.arange(n_subjects), n_visits), np.tile(np.arange(n_visits), n_subjects)
    age, male = rng.normal(72, 6, n_subjects).round(), rng.integers(2, size=n_subjects)
    site = rng.permutation(n_subjects) % len(SITES)
    hippocampi, precunei = np.isin(atlas, [1, 2]), np.isin(atlas, [3, 4])
    own = fields(n_subjects, 4) + 0.3 * fields(len(SITES), 16)[site] - np.multiply.outer((age - 72) / 20, grey > 0)
    for region in (hippocampi, precunei):
        own += np.multiply.outer(rng.normal(0, 0.8, n_subjects), region)
    images = grey * (1 + 0.1 * (np.sqrt(LIKENESS) * own[who] + np.sqrt(1 - LIKENESS) * fields(len(who), 4)))

    coef, slope_coef = 25 * hippocampi / hippocampi.sum(), 8 * precunei / precunei.sum()
    level, slope = (np.tensordot(images - grey, image, 3) for image in (coef, slope_coef))
    person = 26 - 0.08 * (age - 72) - 0.6 * male + rng.normal(0, 0.5, len(SITES))[site] + rng.normal(size=n_subjects)
    dose = rng.uniform(0, 10, len(who)).round(1)
    score = person[who] + 0.1 * dose + level + years * (slope - 0.5) + rng.normal(0, 0.7, len(who))
    visits = pd.DataFrame({"subject": [f"sub-{number + 1:03}" for number in who], "years": years, "age": age[who]})
    return Bunch(
        images=images.astype(np.float32),
        visits=visits.assign(
            sex=np.array(["F", "M"])[male[who]], site=np.array(SITES)[site[who]], dose=dose, score=score.round(2)
        ),
        affine=affine,
        mask=grey > 0,
        coef=coef,
        slope_coef=slope_coef,
        atlas=atlas,
        atlas_names=names,
    )


def _anatomy(places: Array) -> tuple[Array, Array, dict[int, str]]:
    """At `places` (..., 3): the density of grey matter, and labels, with their names. The left side comes first."""
    mirrored = np.concatenate([np.abs(places[..., :1]), places[..., 1:]], axis=-1)

    def radius(centre: tuple[int, ...], axes: tuple[int, ...]) -> Array:
        return np.asarray(np.linalg.norm((mirrored - centre) / axes, axis=-1))

    depth = np.minimum(radius((6, -16, 22), (62, 84, 54)), radius((40, -16, -14), (26, 48, 28)))
    folds = np.sin(mirrored / 5).prod(axis=-1)
    grey = (depth < 1) * (0.3 + 0.5 * np.exp(-(((depth - 0.85) / (0.2 + 0.08 * folds)) ** 2)))
    grey[radius((10, -8, 24), (8, 30, 8)) < 1] = 0.05
    atlas, names = np.zeros(grey.shape, np.int16), dict[int, str]()
    for name, (centre, axes) in REGIONS.items():
        for side, half in (("left", places[..., 0] < 0), ("right", places[..., 0] >= 0)):
            names[len(names) + 1] = f"{side} {name}"
            atlas[half & (radius(centre, axes) < 1)] = len(names)
    return np.where(atlas > 0, 0.85, grey), atlas, names
