"""Whatever a file holds, reading it and each of its columns ends in a result or a ValueError."""

import gzip
import io
import zipfile
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widefit.tables.covariates import term_frame, with_coding
from widefit.tables.dialect import Dialect
from widefit.tables.layout import Layout
from widefit.tables.reading import read_table

GOOD = (
    b'sample,fat,1100,seen,site\n007,12.5,-0.5,2024-03-01,Oslo\n"a b",8,1e-3,2024-04-13,Bern\n9,3,2,2025-01-01,Oslo\n'
)
PIECES = [
    *(bytes([byte]) for byte in b",;\t|\"'\n\r #.-+e0\x00\x1f\xff"),
    *(
        text.encode()
        for text in ("sep=;\n", "NA", "Total,", "1e999", "9" * 400, "\u0663", "\u00b2", "\ufeff", "\u2028")
    ),
]
EDITS = st.lists(
    st.tuples(st.sampled_from(range(1000)), st.integers(0, 5), st.sampled_from([b"", *PIECES]) | st.binary(max_size=3)),
    min_size=1,
    max_size=5,
)
NAMED = st.sampled_from([(), ("fat",), ("sample", "fat")])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("any") / "table"


@pytest.fixture(scope="module")
def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["sample", "fat", "seen"], ["a", 1.5, date(2024, 3, 1)], ["b", "#REF!", date(2024, 4, 1)]):
        book.active.append(row)
    book.save(file)
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "docProps" not in name}


def mutated(content, edits):
    for place, length, piece in edits:
        at = place * len(content) // 1000
        content = content[:at] + piece + content[at + length :]
    return content


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def terms(table, name):
    return term_frame(table, [name], with_coding(table, Layout(), [name]))


def read_all(path, content, named, in_columns=False):
    """A refusal of the file names it. Each column gives a value for every row, and numbers are finite."""
    path.write_bytes(content)
    try:
        table = read_table(path, named, Dialect(in_columns=in_columns))
    except ValueError as error:
        refusal = str(error)
    else:
        refusal = None
    if refusal is not None:
        assert str(path) in refusal
        return
    for name in table.columns:
        assert table.text([name]).shape == table.floats([name]).shape == (len(table), 1)
        for labels in (table.labels, table.classes):
            with suppress(ValueError):
                assert len(labels(name)) == len(table)
        for numbers in (partial(terms, table), partial(table.times, ordered=True)):
            with suppress(ValueError):
                assert np.isfinite(np.asarray(numbers(name), float)).reshape(len(table), -1).all()


@settings(max_examples=150)
@given(st.binary() | st.lists(st.sampled_from([b"fat", *PIECES])).map(b"".join), NAMED, st.booleans())
def test_any_bytes(path, content, named, in_columns):
    read_all(path, content, named, in_columns)


@settings(max_examples=100)
@given(EDITS, NAMED, st.booleans())
def test_any_mutation_of_a_table(path, edits, named, in_columns):
    read_all(path, mutated(GOOD, edits), named, in_columns)


@settings(max_examples=60)
@given(EDITS, st.booleans())
def test_any_damage_to_an_archive(path, workbook, edits, is_workbook):
    read_all(path, mutated(zipped(workbook) if is_workbook else gzip.compress(GOOD, mtime=0), edits), ("fat",))


def test_an_archive_whose_index_points_before_its_start(path, workbook):
    content = zipped(workbook)
    read_all(path, content[:-4] + b"\xb8" + content[-3:], ("fat",))


@settings(max_examples=60)
@given(EDITS, st.sampled_from(["worksheets/sheet1", "workbook", "styles"]))
def test_any_mutation_inside_a_workbook(path, workbook, edits, part):
    name = f"xl/{part}.xml"
    read_all(path, zipped(workbook | {name: mutated(workbook[name], edits)}), ("fat",))
