"""The files that spectrometers write. To add a format, write a function that returns its spectra, and list it."""

import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from functools import cache, lru_cache
from itertools import batched, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widefit.core.extras import reading
from widefit.core.types import Array
from widefit.spectra.axis import interpolate
from widefit.spectra.text import body_of, damaged_line, parse_bodies

# How the formats' libraries name the units of an axis.
UNIT_NAMES = {
    "cm-1": re.compile(r"1/cm|cm\^?-1|^wn$"),
    "nm": re.compile(r"nanomet|\bnm\b"),
    "µm": re.compile(r"micromet|\b[uµμ]m\b|^mi$"),
    "ppm": re.compile(r"ppm"),
}
# An OPUS file also holds the steps that led to its spectrum. The first of these blocks that it has is the result.
OPUS_BLOCKS = ("a", "t", "r", "km", "atr", "logr", "ra", "e", "pas", "sm")
# How an OPUS file starts, and the bytes of each entry in its directory of blocks.
OPUS_START, OPUS_ENTRY = b"\n\n\xfe\xfe", 12
# Text spectra that are parsed at one time.
BATCH = 32
MOST_LISTED = 3


class Spectrum(NamedTuple):
    """The `values` (k,) of a `quantity` at the positions `axis` (k,). A file that names no unit has ""."""

    axis: Array
    values: Array
    unit: str = ""
    quantity: str = ""


def read_jcamp(path: Path) -> list[Spectrum]:
    """JCAMP-DX, with one block or several."""
    # The library prints the checks that fail, and goes on.
    with reading(path, "JCAMP-DX"), redirect_stdout(io.StringIO()) as printed:
        import jcamp

        found = jcamp.readfile(str(path))
        failed = printed.getvalue().splitlines()
        # Some instruments close the table with a check value of 0, and round the positions that start each line.
        if damage := [line for line in failed if not line.startswith("X-Check") and not line.endswith(" is 0.0.")]:
            raise ValueError(damage[0].removesuffix("."))
        if not (blocks := [block for block in found.get("children") or [found] if len(block["y"])]):
            raise ValueError("it has no table of XYDATA or XYPOINTS")
    if failed:
        warnings.warn(f"{path} is read, but fails one of its own checks: {failed[0]}", stacklevel=1)
    return [Spectrum(own["x"], own["y"], _unit(own.get("xunits")), str(own.get("yunits", ""))) for own in blocks]


def read_spc(path: Path) -> list[Spectrum]:
    """GRAMS SPC in its newer layout, with one spectrum or several."""
    with reading(path, "SPC"):
        import spcfile

        file = spcfile.SPCFile(path)
        if not len(file):
            raise ValueError("it holds no spectrum")
        return [Spectrum(own.x, own.y, _unit(file.x_unit), file.y_unit) for own in file]


def read_opus(path: Path) -> list[Spectrum]:
    """Bruker OPUS. The library's `read_opus` would also parse each parameter, report and log, which takes longer."""
    with reading(path, "OPUS"):
        from brukeropus import file as opus

        blocks = []
        if (content := path.read_bytes()).startswith(OPUS_START):
            _, start, room, _ = opus.parse_header(content)
            entries = opus.parse_directory(content[start : start + OPUS_ENTRY * room])
            listed = (opus.FileBlock(content, kind, size, at) for kind, size, at in entries if at != start)
            blocks = [block for block in listed if block.is_data() or block.is_data_status()]
        for block in blocks:
            # Without its result, a file that was cut short would give one of the steps that led to it.
            if block.start + block.size > len(content):
                raise ValueError("it is cut short")
            block.parse()
        pairs = opus.pair_data_and_status_blocks([block for block in blocks if not block.parse_error])
        # Of several blocks of one kind, the library lists the latest first.
        by_key = {data.get_data_key(): (data, status.data) for data, status in reversed(pairs)}
        if not (keys := [key for key in OPUS_BLOCKS if key in by_key]):
            raise ValueError("it has no block with one spectrum")
        block, facts = by_key[keys[0]]
        axis, values = _even_axis(facts["fxv"], facts["lxv"], facts["npt"]), facts["csf"] * block.data[: facts["npt"]]
        return [Spectrum(axis, values, _unit(facts["dxu"]), block.get_label())]


def read_text(path: Path) -> list[Spectrum]:
    """Lines with a position and a value, between any others that describe the measurement."""
    with reading(path, "two-column text"):
        body = body_of(path)
        try:
            return _text_spectra([body])
        except ValueError as error:
            raise ValueError(f"the line {damaged_line(body)[:60]!r} is not just a position and a value") from error


def _text_spectra(bodies: list[str]) -> list[Spectrum]:
    return [Spectrum(*pair) for pair in parse_bodies(bodies)]


FORMATS: dict[str, Callable[[Path], list[Spectrum]]] = {
    "jdx|dx|jcm|jcamp": read_jcamp,
    "spc": read_spc,
    r"\d{1,4}": read_opus,
    "txt|csv|tsv|dat|dpt|asc|prn|xy": read_text,
}


def reader_of(name: str) -> Callable[[Path], list[Spectrum]] | None:
    """The function for the format that the ending of a file's name shows."""
    _, dot, ending = name.lower().rpartition(".")
    return _reader(ending) if dot else None


def read_files(paths: Sequence[Path], allows_damage: bool) -> tuple[pd.DataFrame, list[str], dict[int, str]]:
    """A row for each spectrum, named after its file; notes on what was read; and by row why a file gave no spectrum.

    The columns are the commonest axis. Other spectra are interpolated, with NaN where they do not cover it. A damaged
    file is refused, unless `allows_damage` and others are sound. It then gets a row of NaN.
    """
    names: list[str] = []
    spectra: dict[int, Spectrum] = {}
    faults = {}
    rows_by_axis, key, last = defaultdict(list), b"", np.empty(0)
    for path, found in _read_each(paths):
        if isinstance(found, ValueError):
            faults[len(names)], found = str(found), []
        for row, own in enumerate(found, len(names)):
            # Comparing with the last axis is far quicker than hashing each one, and spares their memory.
            if (content := own.axis.tobytes()) != key:
                key, last = content, own.axis
            rows_by_axis[key].append(row)
            spectra[row] = Spectrum(last, *own[1:])
        names += [path.stem] if len(found) < 2 else [f"{path.stem}-{at + 1}" for at in range(len(found))]
    if (failures := list(faults.values())) and not (allows_damage and spectra):
        more = f" So it is with {len(failures) - MOST_LISTED} more files." if len(failures) > MOST_LISTED else ""
        raise ValueError(" ".join(failures[:MOST_LISTED]) + more)
    sound = [names[row] for row in spectra]
    unit = _shared(sound, [own.unit for own in spectra.values()], "an axis in")
    quantity = _shared(sound, [own.quantity.casefold().partition(" (")[0] for own in spectra.values()], "values of")
    commonest = max(rows_by_axis.values(), key=len)
    axis = spectra[commonest[0]].axis
    X = np.empty((len(names), len(axis)))
    X[list(faults)] = np.nan
    for rows in sorted(rows_by_axis.values(), key=len, reverse=True):
        values: Any = [spectra[row].values for row in rows]
        values = values if rows is commonest else interpolate(np.array(values), spectra[rows[0]].axis, axis)
        for row, own in zip(rows, values, strict=True):
            X[row] = own
    notes = [f"the spectra hold {quantity}"] if quantity else []
    if others := len(spectra) - len(commonest):
        notes.append(f"{others} of {len(spectra)} spectra are interpolated to the axis of {names[commonest[0]]}")
    return pd.DataFrame(X, names, [f"{position:.10g} {unit}".strip() for position in axis], copy=False), notes, faults


def _read_each(paths: Sequence[Path]) -> Iterator[tuple[Path, list[Spectrum] | ValueError]]:
    """Each file with its spectra or its fault. Text files are read together, and singly where one is damaged."""
    for reader, files in groupby(paths, lambda path: reader_of(path.name)):
        for batch in batched(files, BATCH, strict=False):
            parsed = []
            with suppress(ValueError):
                parsed = _text_spectra(list(map(body_of, batch))) if reader is read_text else []
            for at, path in enumerate(batch):
                try:
                    yield path, _ordered(path, parsed[at : at + 1] or (reader(path) if reader else []))
                except ValueError as error:
                    yield path, error


@lru_cache(maxsize=1)
def _even_axis(first: float, last: float, count: int) -> Array:
    return np.linspace(first, last, count)


@cache
def _reader(ending: str) -> Callable[[Path], list[Spectrum]] | None:
    return next((reader for endings, reader in FORMATS.items() if re.fullmatch(endings, ending)), None)


def _ordered(path: Path, spectra: list[Spectrum]) -> list[Spectrum]:
    for axis, *_ in spectra:
        if len(axis) < 2 or not ((axis[1:] > axis[:-1]) if axis[1] > axis[0] else (axis[1:] < axis[:-1])).all():
            raise ValueError(
                f"The positions of the spectrum {path.stem} neither rise nor fall. Export one to each file."
            )
    return spectra


def _shared(names: list[str], words: list[str], what: str) -> str:
    """The one word that the spectra have, where they have any."""
    known = [word for word, _ in Counter(filter(None, words)).most_common()]
    if len(known) > 1:
        usual, odd = (names[words.index(word)] for word in known[:2])
        raise ValueError(f"The spectrum {odd} has {what} {known[1]}, and {usual} {known[0]}. Export them alike.")
    return known[0] if known else ""


@cache
def _unit(name: object) -> str:
    return next((unit for unit, pattern in UNIT_NAMES.items() if pattern.search(str(name).casefold())), "")
