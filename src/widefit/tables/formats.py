"""Formats that hold numbers as numbers. To add one, write a function that returns a Frame, and list it in FORMATS."""

import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from widefit.core.checks import listing
from widefit.core.extras import reading
from widefit.core.parallel import quiet
from widefit.spectra import instruments
from widefit.tables.sources import check_cells


@dataclass(frozen=True)
class Frame:
    """A row for each sample, with its name in the index. The other fields are those of Table."""

    data: pd.DataFrame
    annotations: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)


def read_parquet(path: Path) -> Frame:
    """A Parquet file."""
    with reading(path, "Parquet"):
        from pyarrow import parquet

        file = parquet.ParquetFile(path)
    with file:
        check_cells(path, file.metadata.num_rows, file.metadata.num_columns)
        with reading(path, "Parquet"):
            return Frame(file.read().to_pandas())


def read_h5ad(path: Path) -> Frame:
    """AnnData's matrix X, with the columns of `obs` as annotations."""
    with reading(path, "AnnData"), quiet(Warning):
        import anndata

        study: Any = anndata.read_h5ad(path)
        if study.X is None:
            raise ValueError("it has no matrix X")
    check_cells(path, *study.shape)
    data = pd.DataFrame(
        study.X.toarray() if scipy.sparse.issparse(study.X) else study.X, study.obs_names, study.var_names
    )
    return Frame(pd.concat([study.obs, data], axis=1), list(map(str, study.obs.columns)))


def read_rds(path: Path) -> Frame:
    """One data frame or matrix that R's saveRDS wrote."""
    with reading(path, "R data"), quiet(Warning):
        import rdata
        import xarray

        makers = rdata.conversion.DEFAULT_CLASS_MAP
        flat: dict[Any, Any] = {
            "data.frame": lambda columns, facts: makers["data.frame"](dict(_vectors(columns)), facts)
        }
        found = rdata.read_rds(path, constructor_dict={**makers, **flat})
    if isinstance(found, xarray.DataArray) and found.ndim == 2:
        found = found.to_pandas().rename_axis(index=None, columns=None)
    elif isinstance(found, np.ndarray) and found.ndim == 2:
        found = pd.DataFrame(found).rename(columns=lambda at: f"V{at + 1}")
    if not isinstance(found, pd.DataFrame):
        raise ValueError(f"{path} holds no data frame or matrix. In R, save as.data.frame(x) with saveRDS.")
    return Frame(found)


def _vectors(columns: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A data frame's columns. One that is a matrix, as spectra often are, gives NIR.900, NIR.902 and so on."""
    for name, column in columns.items():
        if np.ndim(column) == 2:
            matrix = pd.DataFrame(column) if isinstance(column, np.ndarray) else column.to_pandas()
            is_named = not isinstance(matrix.columns, pd.RangeIndex)
            yield from ((f"{name}.{own if is_named else own + 1}", part.to_numpy()) for own, part in matrix.items())
        else:
            yield name, column


def read_spectra(path: Path, apart: Sequence[Path], allows_damage: bool) -> Frame:
    """An instrument's file, or a folder of them without those `apart`. A spectrum's id is its file's name."""
    # A file that is not there is reported as missing by `stat`, before any library is asked for.
    is_folder = stat.S_ISDIR(path.stat().st_mode)
    folder = path if is_folder else path.parent
    inputs = {other.name for other in apart if other.parent.resolve() == folder.resolve()}
    found = {own.name: own for own in (path.iterdir() if is_folder else [path])}
    files, others = [], []
    for name in sorted(name for name in found if name not in inputs and not name.startswith(".")):
        if instruments.reader_of(name) and found[name].info.is_file():
            files.append(found[name])
        else:
            others.append(name)
    if not files:
        raise ValueError(f"{path} holds no spectra in JCAMP-DX, SPC, OPUS or two-column text. Give a folder that does.")
    data, notes, faults = instruments.read_files(files, allows_damage)
    by_line = {row + 1: fault.rpartition(". ")[0] for row, fault in faults.items()}
    return Frame(data, [], files, [f"what is no spectrum: {listing(others)}"] if others else [], notes, by_line)


FORMATS: dict[str, Callable[[Path], Frame]] = {
    ".parquet": read_parquet,
    ".h5ad": read_h5ad,
    ".rds": read_rds,
}


def reader_for(path: Path, apart: Sequence[Path], allows_damage: bool) -> Callable[[Path], Frame] | None:
    """The function for a folder, or for the format that the name's ending shows. None for text and workbooks."""
    if path.is_dir() or instruments.reader_of(path.name) not in (None, instruments.read_text):
        return partial(read_spectra, apart=apart, allows_damage=allows_damage)
    return FORMATS.get(path.suffix.lower())
