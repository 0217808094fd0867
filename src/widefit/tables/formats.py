"""Formats that hold numbers as numbers. To add one, write a function that returns a Frame, and list it in FORMATS."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from widefit.core.checks import listing
from widefit.core.extras import reading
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
    with reading(path, "AnnData"), warnings.catch_warnings(action="ignore"):
        import anndata

        study = anndata.read_h5ad(path)
        if study.X is None:
            raise ValueError("it has no matrix X")
    check_cells(path, *study.shape)
    data = pd.DataFrame(study.X.toarray() if sparse.issparse(study.X) else study.X, study.obs_names, study.var_names)
    return Frame(pd.concat([study.obs, data], axis=1), list(map(str, study.obs.columns)))


def read_rds(path: Path) -> Frame:
    """One data frame or matrix that R's saveRDS wrote."""
    with reading(path, "R data"), warnings.catch_warnings(action="ignore"):
        import rdata
        import xarray

        found = rdata.read_rds(path)
    if isinstance(found, xarray.DataArray) and found.ndim == 2:
        found = found.to_pandas().rename_axis(index=None, columns=None)
    elif isinstance(found, np.ndarray) and found.ndim == 2:
        found = pd.DataFrame(found).rename(columns=lambda at: f"V{at + 1}")
    if not isinstance(found, pd.DataFrame):
        raise ValueError(f"{path} holds no data frame or matrix. In R, save as.data.frame(x) with saveRDS.")
    return Frame(found)


def read_spectra(path: Path, apart: Sequence[Path] = ()) -> Frame:
    """An instrument's file, or a folder of them without those `apart`. A spectrum's id is its file's name."""
    found = sorted(path.iterdir()) if path.is_dir() else [path]
    inputs = {other.resolve() for other in apart}
    found = [file for file in found if not file.name.startswith(".") and (not inputs or file.resolve() not in inputs)]
    files = [file for file in found if instruments.reader_of(file) and file.is_file()]
    if not files:
        raise ValueError(f"{path} holds no spectra in JCAMP-DX, SPC, OPUS or two-column text. Give a folder that does.")
    data, notes = instruments.read_files(files)
    others = sorted(file.name for file in set(found) - set(files))
    return Frame(data, [], files, [f"what is no spectrum: {listing(others)}"] if others else [], notes)


FORMATS: dict[str, Callable[[Path], Frame]] = {
    ".parquet": read_parquet,
    ".h5ad": read_h5ad,
    ".rds": read_rds,
}


def reader_for(path: Path, apart: Sequence[Path]) -> Callable[[Path], Frame] | None:
    """The function for a folder, or for the format that the name's ending shows. None for text and workbooks."""
    if path.is_dir() or instruments.reader_of(path) not in (None, instruments.read_text):
        return partial(read_spectra, apart=apart)
    return FORMATS.get(path.suffix.lower())
