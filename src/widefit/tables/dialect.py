"""What the user says about a file, where the file itself could mean two things."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How to read a table. What is not given follows from the file."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    "Further words or numbers that stand for no value."
    in_columns: bool = False
    "Whether each sample is a column of the file."
    merge: str | None = None
    "How columns with one name become one: mean, sum or max."
    allows_faults: bool = False
    "Whether rows with too few or too many cells, and a folder's damaged files, become the table's `faults`."
