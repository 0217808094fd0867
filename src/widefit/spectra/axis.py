"""The wavelength axis in a table's headers, and the bands that a model keeps."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from widefit.core.types import Array

UNITS = {"nm": "nm", "um": "µm", "µm": "µm", "μm": "µm", "cm-1": "cm-1", "cm^-1": "cm-1", "1/cm": "cm-1", "ppm": "ppm"}
_UNIT = "|".join(map(re.escape, UNITS))
HEADER = re.compile(rf"(?P<prefix>{_UNIT}|x|nir|wl|wn|w)?[ _.]*(?P<number>\d+([.,]\d+)?)[ _.(]*(?P<unit>{_UNIT})?\)?")
# R writes 1100 as X1100, but X1, X2, ... merely count. Behind a prefix that is no unit, an axis starts at least here.
LEAST_PREFIXED = 100
FEWEST_WAVELENGTHS = 5


def wavelengths(names: Iterable[str]) -> Array:
    """The number (p,) in each header such as 1100, 1100.0, nm1100 or 1100 nm, and NaN for the others."""
    matches = [HEADER.fullmatch(str(name).strip().casefold()) for name in names]
    numbers = np.array([float(match["number"].replace(",", ".")) if match else np.nan for match in matches])
    vague = np.array([bool(m and m["prefix"] and m["prefix"] not in UNITS and not m["unit"]) for m in matches], bool)
    if vague.any() and numbers[vague].min() < LEAST_PREFIXED:
        numbers[vague] = np.nan
    return numbers


def axis_of(names: Array | None) -> tuple[Array | None, str]:
    """The `wavelengths` and their unit, if most headers are distinct wavelengths. Else None and ""."""
    if names is None:
        return None, ""
    axis = wavelengths(names)
    known = axis[np.isfinite(axis)]
    is_numbering = np.array_equal(axis, np.arange(len(axis)))
    if is_numbering or len(np.unique(known)) < max(len(known), FEWEST_WAVELENGTHS, len(axis) / 2):
        return None, ""
    first = HEADER.fullmatch(str(names[np.isfinite(axis)][0]).strip().casefold())
    return axis, UNITS.get(first["unit"] or first["prefix"], "") if first else ""


def bands(axis: Array, support: Array) -> pd.DataFrame:
    """The runs of neighbouring wavelengths that are kept: their `start`, `end` and `n_kept`."""
    order = in_order(axis)
    edges = np.flatnonzero(np.diff(support[order], prepend=False, append=False))
    first, after = edges[::2], edges[1::2]
    return pd.DataFrame({"start": axis[order][first], "end": axis[order][after - 1], "n_kept": after - first})


def in_order(axis: Array) -> Array:
    """The numbers of the columns that lie on the axis, by rising wavelength."""
    return np.argsort(axis, kind="stable")[: np.count_nonzero(np.isfinite(axis))]
