"""What a model keeps of its training scans in order to read new ones in the same way."""

import copy
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from widefit.core.checks import listing
from widefit.core.frames import is_numbering, match_columns
from widefit.core.saving import saveable
from widefit.core.types import Array
from widefit.images.grids import as_nifti
from widefit.images.scans import Scans, code_covariates


@saveable
@dataclass(frozen=True, eq=False)
class Schema:
    """The training scans' grid and mask, and the names and coding of their other parts. It holds no rows.

    `covariate_columns` are the columns as the user named them, before text became indicators by `levels`.
    `columns` name the entries of a one-way tensor that came as a data frame. `space` is as in `Scans`.
    """

    shape: tuple[int, ...]
    affine: Array | None
    mask: Array | None
    n_covariates: int
    covariate_columns: list[str] | None
    levels: dict[str, list[str]] = field(default_factory=dict)
    columns: list[str] | None = None
    has_offset: bool = False
    space: tuple[int, int] | None = None

    @classmethod
    def of(cls, scans: Scans) -> "Schema":
        """The schema of training scans."""
        return cls(
            shape=scans.image_shape,
            affine=scans.affine,
            mask=scans.mask,
            n_covariates=scans.covariates.shape[1],
            covariate_columns=scans.covariate_names and scans.covariate_table.columns.tolist(),
            levels=scans.levels,
            columns=scans.columns,
            has_offset=scans.offset is not None,
            space=scans.space,
        )

    def conform(self, scans: Scans) -> Scans:
        """`scans` as the training scans were: on their grid, under their mask, with covariates coded as theirs."""
        scans = copy.copy(self._with_columns(scans).on_grid(self.affine, self.shape))
        scans.mask = self.mask
        if (scans.offset is not None) != self.has_offset:
            how = "with" if self.has_offset else "without"
            raise ValueError(f"The model was fitted {how} an offset. Give Scans {how} offset= too.")
        if self.covariate_columns:
            scans.covariate_table, scans.levels = self._covariate_table(scans), self.levels
            scans.covariates, scans.covariate_names = code_covariates(scans.covariate_table, self.levels)
        else:
            scans.covariate_names = None
        self._check_count(scans.covariates.shape[1], self.n_covariates)
        return scans

    def image(self, values: Array) -> Any:
        """A map as a NIfTI image in the space of the training scans."""
        if self.affine is None:
            raise AttributeError("Only a model fitted on NIfTI images has its maps as NIfTI images.")
        return as_nifti(values, self.affine, self.space)

    def _with_columns(self, scans: Scans) -> Scans:
        """Where both have names, the entries of a one-way tensor are matched by them."""
        if self.columns is None or scans.columns is None or scans.columns == self.columns:
            return scans
        places = match_columns(self.columns, scans.columns)
        if missing := [name for name, at in zip(self.columns, places, strict=True) if at < 0]:
            if is_numbering(self.columns) or is_numbering(scans.columns):
                return scans
            raise ValueError(f"X lacks the columns {listing(missing)}, on which the model was fitted. Add them.")
        scans = copy.copy(scans)
        scans.images, scans.columns, scans.mask = scans.images[:, places], self.columns, None
        return scans

    def _covariate_table(self, scans: Scans) -> pd.DataFrame:
        """The columns of the training covariates: by name where both have names, and else by position."""
        table, names = scans.covariate_table, self.covariate_columns or []
        if scans.covariate_names is None:
            self._check_count(table.shape[1], len(names))
            return table.set_axis(names, axis=1)
        places = match_columns(names, table.columns.tolist())
        if missing := [repr(name) for name, at in zip(names, places, strict=True) if at < 0]:
            raise ValueError(f"X lacks the covariates {listing(missing)}; it has {listing(table.columns)}. Add them.")
        return table.iloc[:, places].set_axis(names, axis=1)

    @staticmethod
    def _check_count(found: int, fitted: int) -> None:
        if found != fitted:
            raise ValueError(
                f"X has {found} covariates, not {fitted}. Give Scans the covariates that the model was fitted on."
            )
