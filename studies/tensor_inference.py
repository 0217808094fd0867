"""Whether the tests and intervals that follow the default image fit hold, on small images that behave like anatomy."""

from collections.abc import Iterator

import numpy as np
from harness import Record, Run, Table
from scipy import ndimage
from sklearn.utils import Bunch

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor

SIDE, VISITS, AGE_EFFECT, TIME_EFFECT = 16, 3, 0.4, -0.2
REGION, ELSEWHERE = np.zeros((2, SIDE, SIDE), bool)
REGION[3:7, 4:8], ELSEWHERE[10:14, 9:13] = True, True
# Each map explains about as much as the noise does.
MAPS = {"none": 0.0 * REGION, "focal": 0.07 * REGION, "diffuse": np.full((SIDE, SIDE), 0.006)}


def anatomy(seed: int, n: int, effect: str = "none", design: str = "plain") -> Bunch:
    """Smooth images, 90% shared between visits, on which age acts everywhere and most in `REGION`.

    `design` is "plain"; "unequal", with one to three visits and errors whose spread grows with age; "binary";
    or "confounded", with skewed voxels and errors, and three times the effect of age on both.
    """
    rng = np.random.default_rng(seed)

    def fields(count: int) -> np.ndarray:
        smooth = ndimage.gaussian_filter(rng.normal(size=(count, SIDE, SIDE)), (0, 1, 1), mode="wrap")
        return smooth / smooth.std()

    who = np.repeat(np.arange(n), rng.integers(1, VISITS + 1, n) if design == "unequal" else VISITS)
    years, age = np.arange(len(who)) - np.searchsorted(who, who), rng.normal(size=n)[who]
    images = np.sqrt(0.9) * (fields(n) + 0.4 * rng.normal(size=(n, 1, 1)))[who] + np.sqrt(0.1) * fields(len(who))
    errors = np.sqrt(0.6) * rng.normal(size=n)[who] + np.sqrt(0.4) * rng.normal(size=len(who))
    if design == "confounded":
        images, errors = 3 * np.exp(images / 3), 3 * (np.exp(errors / 3) - np.exp(1 / 18))
    strength = 3 if design == "confounded" else 1
    images -= strength * 0.3 * np.multiply.outer(age + 0.15 * years, 1 + REGION)
    errors *= np.exp(0.3 * age) if design == "unequal" else 1
    y = np.tensordot(images, MAPS[effect]) + strength * AGE_EFFECT * age + TIME_EFFECT * years + errors
    scans = Scans(images, who, years, np.column_stack([age, years]))
    return Bunch(scans=scans, y=y > 0 if design == "binary" else y, age=strength * AGE_EFFECT)


def _model(design: str, **settings: object) -> TensorGEERegressor | TensorGEEClassifier:
    return TensorGEEClassifier(link="probit", **settings) if design == "binary" else TensorGEERegressor(**settings)


def _null(run: Run, seed: int, design: str, n: int) -> Iterator[Record]:
    study = anatomy(seed, n, design=design)
    model = run.fit(_model(design, rank=0), study.scans, study.y)
    yield {"method": f"{n} subjects", "any": 100.0 * model.association(study.scans, study.y).labels.any()}


def null(run: Run) -> Iterator[Table]:
    """How often `association` shows any voxel where there is no effect. It takes only a correlation from the fit."""
    designs = run.pick(["plain", "unequal", "binary", "confounded"], ["confounded"])
    results = run.simulate(_null, (400, 20), design=designs, n=run.pick([40, 150], [40]))
    yield Table.of("Any voxel at 5%, %", results, ["design"], "any")


def _intervals(run: Run, seed: int, case: str) -> Iterator[Record]:
    effect, design = case.split(", ")
    study = anatomy(seed, 80, effect, design)
    model = run.fit(_model(design), study.scans, study.y)
    table, found = model.inference(study.scans, study.y).table.iloc[1:], {}
    for name, truth, row in zip(("age", "years"), (study.age, TIME_EFFECT), table.itertuples(), strict=True):
        found[name] = 100.0 * (row.ci_low <= truth <= row.ci_high)
    for name, region in {"region": REGION, "elsewhere": ELSEWHERE}.items():
        test = model.region_test(study.scans, study.y, region)
        found[name] = 100.0 * (test.ci_low <= MAPS[effect][region].mean() <= test.ci_high)
        found[f"{name}, p < 0.05"] = 100.0 * (test.p_value < 0.05)
    clusters = (shown := model.association(study.scans, study.y)).clusters
    off = clusters[~clusters["cluster"].isin(shown.labels[MAPS[effect] != 0])]
    yield found | {"false cluster adds": 100.0 * (off["adds_p_value"] <= 0.05).any()}


def intervals(run: Run) -> Iterator[Table]:
    """The coverage of the covariates' and two regions' 95% intervals after the default fit, with 80 subjects."""
    cases = run.pick(["focal, plain", "diffuse, unequal", "focal, binary", "focal, confounded"], ["focal, plain"])
    results = run.simulate(_intervals, (200, 3), case=cases)
    yield Table.of_measures("Coverage and rejections, %", results, ["case"], list(results.columns[2:]))


STUDIES = {"image-null": null, "image-intervals": intervals}
