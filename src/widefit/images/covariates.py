"""The covariates of scans as numbers: indicators for text, the terms of a formula, and the sites."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.checks import check_finite, check_length, listing
from widefit.core.frames import as_frame, as_numbers, as_text, coded, match_columns, terms_of
from widefit.core.types import Array

# formulaic writes a level as sex[T.male], or as sex[male] where the term has no reference.
BRACKETED = re.compile(r"\[(?:T\.)?(.*?)\](?=:|\Z)")


def covariate_table(covariates: Any, count: int) -> tuple[pd.DataFrame, bool]:
    """The covariates as a DataFrame, and whether its columns have names."""
    if covariates is None:
        return pd.DataFrame(index=range(count)), False
    if (table := as_frame(covariates.to_frame() if isinstance(covariates, pd.Series) else covariates)) is None:
        values = np.asarray(covariates)
        if values.ndim not in (1, 2):
            raise ValueError(f"covariates has shape {values.shape}. Give a table with one row for each visit.")
        table = pd.DataFrame(values, copy=False)
    check_length("covariates", len(table), count)
    if table.shape[1] and all(isinstance(name, str) for name in table.columns):
        distinct_names("covariates", table)
        return table.copy(), True
    if all(dtype.kind in "biuf" for dtype in table.dtypes):
        return table.astype(float), False
    numbers = (
        as_numbers("covariates", each, "Give text in a data frame with named columns.") for _, each in table.items()
    )
    return pd.DataFrame(dict(enumerate(numbers)), range(count)), False


def distinct_names(name: str, frame: pd.DataFrame) -> list[str]:
    """The labels of the frame's columns as text, none of which may repeat."""
    names = pd.Index(as_text(frame.columns))
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise ValueError(f"{name} has several columns named {repeated}. Give each its own name.")
    return list(names)


def formula_columns(formula: str) -> list[str]:
    """The columns that a formula names."""
    return list(dict.fromkeys(name for term in formula_terms(formula) for name in term))


def formula_terms(formula: str) -> list[tuple[str, ...]]:
    """The columns in each term of a formula. Calls are refused, because a saved model must run no code."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.types import Factor

    example = "Write one such as age * sex + years, with `backticks` round a name that has spaces."
    try:
        terms = Formula(formula)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula {formula!r} cannot be read. {example}") from error
    if not isinstance(terms, SimpleFormula):
        raise ValueError(f"The formula {formula!r} has several parts. Give only its right-hand side. {example}")
    factors = [factor for term in terms for factor in term.factors]
    if calls := [factor.expr for factor in factors if factor.eval_method == Factor.EvalMethod.PYTHON]:
        raise ValueError(f"The formula calls {listing(calls)}. Compute that as a column of the table, and name it.")
    named = (
        tuple(each.expr for each in term.factors if each.eval_method == Factor.EvalMethod.LOOKUP) for term in terms
    )
    return list(filter(None, named))


def code_covariates(
    table: pd.DataFrame, levels: dict[str, list[str]], formula: str | None = None
) -> tuple[Array, list[str]]:
    """The covariates as finite numbers (rows, k), and their names. Columns that `formula` omits follow its terms."""
    terms = coded(table, levels)
    check_finite("covariates", terms.to_numpy())
    if formula:
        named = formula_columns(formula)
        others = [term for name in table.columns if name not in named for term in terms_of(name, levels)]
        terms = pd.concat([_expanded(formula, named, terms, levels), terms[others].reset_index(drop=True)], axis=1)
    return np.array(terms, float, order="C"), terms.columns.tolist()


def code_with_new_sites(
    table: pd.DataFrame, levels: dict[str, list[str]], formula: str | None, site: str, known: Sequence[str]
) -> tuple[Array, list[str]]:
    """The same, where a row from a site that is not `known` gets the mean of its terms at the known sites."""
    labels = pd.Series(as_text(table[site]))
    is_new = labels.map({label: match_columns([label], known)[0] < 0 for label in set(labels)}).to_numpy(bool)
    values, names = code_covariates(table.assign(**{site: np.where(is_new, known[0], labels)}), levels, formula)
    if is_new.any():
        at_each = [code_covariates(table[is_new].assign(**{site: label}), levels, formula)[0] for label in known]
        values[is_new] = np.mean(at_each, axis=0)
    return values, names


def _expanded(formula: str, named: list[str], terms: pd.DataFrame, levels: dict[str, list[str]]) -> pd.DataFrame:
    """The formula's terms, without the intercept, from the coded columns."""
    from formulaic import model_matrix

    def column(name: str) -> Any:
        own = terms[terms_of(name, levels)].to_numpy()
        if name not in levels:
            return own[:, 0]
        return pd.Categorical.from_codes((own @ np.arange(1, len(levels[name]))).astype(int), levels[name])

    matrix = model_matrix(f"{formula} + 1", pd.DataFrame({name: column(name) for name in named}), context={})
    names = [name if name in named else BRACKETED.sub(r"=\1", name) for name in matrix.columns[1:]]
    return pd.DataFrame(matrix.to_numpy(float)[:, 1:], columns=names)
