"""What particular programs write round a table: columns set off by spaces, rows of types, and GEO's series matrix."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from widefit.tables.records import BREAK, Records

SPACED_CELL = re.compile(r'"[^"]*"|\S+')
NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d+)?|\.\d+)([eE][-+]?\d+)?")
# The lines at the end of a file that show whether spaces part its columns.
LAST_LINES = 3
# The names of types in Orange, R, pandas, Weka and SQL.
TYPE = re.compile(
    r"<?(#q2:types|[cdst]|continuous|discrete|string|str|text|time|date(time.*)?|numeric(al)?|number|num|real|dbl"
    r"|double|(u?int|float)\d*|integer|chr|char(acter)?|varchar.*|fct|factor|categor(y|ical)|nominal|object"
    r"|bool(ean)?|lgl|logical)>?"
)
ORANGE_LABELS = re.compile(r"d|discrete")
ORANGE_ROLE = re.compile(r"((c|class|m|meta|i|ignore|w|weight|\S+=\S+) ?)*")
GEO_START, GEO_END, GEO_SAMPLE = "!series_matrix_table_begin", "!series_matrix_table_end", "!Sample_"


def spaces_as_tabs(text: str) -> str:
    """The text with tabs between its cells, if the last lines hold numbers that only spaces set apart."""
    filled = (line for line in _backwards(text) if line.strip() and not line.startswith("#"))
    last = list(islice(filled, LAST_LINES))
    rows = [SPACED_CELL.findall(line) for line in last]
    if len({len(row) for row in rows}) != 1 or any(mark in line for line in last for mark in "\t;|"):
        return text
    bare = [cell for row in rows for cell in row if not cell.startswith('"')]
    numbers = [cell for cell in bare if NUMBER.fullmatch(cell)]
    # A comma may only be a decimal mark. Even then "Plot 4,5" is two cells of CSV, so it takes two such numbers.
    commas = sum("," in cell for cell in bare)
    if not numbers or commas > sum("," in cell for cell in numbers) or len(numbers) < 2 * len(rows) * bool(commas):
        return text
    if (width := len(rows[0])) < 2:
        return text
    cells = ((line, SPACED_CELL.findall(line.removeprefix("#"))) for line in text.split("\n"))
    return "\n".join(line if line.startswith("#") and len(own) != width else "\t".join(own) for line, own in cells)


def type_rows(records: Records) -> tuple[int, list[int], list[int]]:
    """How many records below the header give types or roles, the places of label columns, and those with a role."""
    if len(records) < 3:
        return 0, [], []
    types, roles = ([cell.strip() for cell in record.lower().split(BREAK)] for record in records[1:3])
    # Orange may list a discrete column's values in place of its type.
    given = [cell for cell in types if cell and " " not in cell]
    # A sample with one label, such as C, and no measurements is no row of types.
    if 2 * sum(map(bool, types)) <= len(types) or len(given) < 2 or not all(map(TYPE.fullmatch, given)):
        return 0, [], []
    labels = [at for at, cell in enumerate(types) if ORANGE_LABELS.fullmatch(cell) or " " in cell]
    if not all(map(ORANGE_ROLE.fullmatch, roles)):
        return 1, labels, []
    return 2, labels, [at for at, cell in enumerate(roles) if cell and "=" not in cell]


def series_matrix(text: str) -> tuple[str, list[str]] | None:
    """A GEO series matrix as a plain table, with a column for each sample, and the names of its rows of annotations.

    Each characteristic, such as "age: 61", becomes a row. None for any other file.
    """
    if not text.startswith(("!Series_", GEO_SAMPLE, GEO_START)):
        return None
    lines = text.split("\n")
    marks = [line.rstrip() if line.startswith("!") else "" for line in lines]
    if GEO_START not in marks:
        return None
    start, end = marks.index(GEO_START), marks.index(GEO_END) if GEO_END in marks else len(lines)
    fields: dict[str, dict[int, str]] = defaultdict(dict)
    for line in (line for line in lines[:start] if line.startswith(GEO_SAMPLE)):
        name, *cells = (cell.strip('"') for cell in line.removeprefix(GEO_SAMPLE).split("\t"))
        for at, cell in enumerate(cells):
            key, colon, value = cell.partition(": ")
            if name.startswith("characteristics") and colon:
                fields[key][at] = value
            else:
                fields[name].setdefault(at, cell)
    count = lines[start + 1].rstrip().count("\t") if start + 1 < end else 0
    rows = ([name, *(cells.get(at, "") for at in range(count))] for name, cells in fields.items())
    annotations = ["\t".join(cell.replace('"', "'") for cell in row) for row in rows]
    return "\n".join([*lines[start + 1 : end], *annotations]), list(fields)


def _backwards(text: str) -> Iterator[str]:
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end)
        yield text[start + 1 : end]
        end = start
