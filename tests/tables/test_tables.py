"""A table gives the same cells however it was saved, or a message that names the cause."""

import csv
import gzip
import tracemalloc
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from widefit.tables.dialect import Dialect
from widefit.tables.reading import read_table
from widefit.tables.writing import write_table

CLEAN = "sample,fat,1100,1102.5\n007,12.5,0.5,-1234.5\nZürich,8,0.125,2\n009,3.25,1.234,3\n"
NAMES = ["fat", "1100", "1102.5"]
VALUES = [[12.5, 0.5, -1234.5], [8, 0.125, 2], [3.25, 1.234, 3]]
SEMICOLONS = CLEAN.replace(",", ";")
EUROPEAN = SEMICOLONS.replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, named=("sample", "fat"), **options):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, named, Dialect(**options))

    return read


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return (tmp_path / "book.xlsx").read_bytes()

    return workbook


def quoted(text, separator):
    return "".join('"' + line.replace(separator, '","') + '"\n' for line in text.splitlines())


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": quoted(EUROPEAN, ";"),
    "spaces between cells": CLEAN.replace(",", "   "),
    "spaces and decimal commas": "# run 4\n" + EUROPEAN.replace(";", " "),
    "Orange's three rows": f"{HEADER}\nstring,continuous,c,c\nmeta,class,,\n{BODY}".replace(",", "\t"),
    "Orange with no roles": f"{HEADER}\n007 009 Zürich,c,c,c\n,,,\n{BODY}",
    "a row of types": f"{HEADER}\n<chr>,<dbl>,float64,Numeric\n{BODY}",
    "sep line": "sep=;\n" + EUROPEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces round quotes": CLEAN.replace(",8,", ', "8" ,'),
    "non-breaking spaces": CLEAN.replace(",", "\u00a0,"),
    "letter case": CLEAN.replace("fat", "Fat").replace("sample", "SAMPLE"),
    "titles": "Export of fat, by sample\n" * 50 + CLEAN,
    "padded titles": "Export;;;\nResponse;fat;;\n;;;\n" + EUROPEAN,
    "title with an open quote": '"Batch 4\n' + CLEAN,
    "remarks": "# fat, in %\n" + CLEAN + "# end\n",
    "header as a remark": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "index": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.split())),
    "index without a header cell": HEADER + "\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.split(), 1)),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in some rows": CLEAN.replace(",2\n", ",2,,\n"),
    "thousands commas": CLEAN.replace("-1234.5", '"-1,234.5"'),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "thousands spaces": EUROPEAN.replace("1234,5", "1\u202f234,5"),
    "thousands apostrophes": CLEAN.replace("1234.5", "1'234.5"),
    "thousands in the header": CLEAN.replace("1100", '"1,100"'),
    "thousands points in the header": EUROPEAN.replace("1100", "1.100"),
    "exponents in the header": CLEAN.replace("1100,1102.5", "1.100E+03,1.1025E+03"),
    "unicode minus": CLEAN.replace("-", "\u2212"),
    "line breaks in cells": '"a\nnote",' + HEADER + "\n" + "".join(f'"b\n\nc",{line}\n' for line in BODY.split()),
}


@pytest.mark.parametrize("named", [("sample", "fat"), ("fat",)])
@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_result(read, form, named):
    table = read(FORMS[form], named)
    assert list(table.labels(table.find("sample"))) == ["007", "Zürich", "009"]
    assert_array_equal(table.numbers([table.find(name) for name in NAMES]), VALUES)


@pytest.mark.parametrize("form", ["clean", "decimal commas", "sep line", "titles", "padded titles", "remarks"])
def test_header_is_found_without_names(read, form):
    assert_array_equal(read(FORMS[form].replace("Response;fat", "Response;"), ()).numbers(NAMES), VALUES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        (bytes(range(256)), "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged gzip"),
        (b"PK\x03\x04 and no more", "not a readable .xlsx"),
        (CLEAN.replace(",", ":"), "Put commas, semicolons or tabs"),
        (CLEAN.replace("1100", "fat"), "more than one column named 'fat': columns 2, 3"),
        (CLEAN.replace("0.125", ">1700"), "line 3, column '1100': the value '>1700'"),
        (CLEAN.replace("0.125", "#DIV/0!"), "line 3, column '1100': the value '#DIV/0!'"),
        (CLEAN.replace("0.125", "1_000"), "line 3, column '1100': the value '1_000'"),
        (CLEAN.replace("0.125", "inf"), "line 3, column '1100': the value 'inf'"),
        (CLEAN.replace("0.125", "NaN"), "line 3, column '1100': the value 'NaN' is missing"),
        (CLEAN.replace("0.125", "0,125"), "line 3 has 5 cells"),
        (CLEAN.replace("0.125,", ""), "line 3 has 3 cells"),
        (CLEAN.replace("0.125,2", "0,125,").replace(",3\n", ",\n"), "line 3 has 5 cells"),
        (CLEAN.replace("0.125", '"0.125'), "line 3 is not CSV"),
        (f"{HEADER}\n,%,nm,nm\n{BODY}", "line 2, column 'fat'.*second header row"),
        (CLEAN + CLEAN, "line 5 is a second header row"),
        ("fat;1100;1102.5\n1,234;1;2\n", "line 2, column 'fat'.*decimal mark or a thousands separator"),
        ("fat;1100;1102.5\n1.200;0,5;2.5\n", "line 2, column 'fat'.*decimal mark or a thousands separator"),
        ("fat;1100;1102.5\n1.234;0,5;2\n", "line 2, column 'fat'.*decimal mark or a thousands separator"),
    ],
)
def test_faults_are_named(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content).numbers(NAMES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_symbols_in_a_short_table(read, encoding):
    assert list(read("µm,°C,€\n1,2,3\n".encode(encoding)).columns) == ["µm", "°C", "€"]


def test_missing_values(read):
    table = read("sample,fat\na,\nb,NA\nc,n/a\nd,NaN\ne,-\nf,#N/A\ng,0\nh,-1\n")
    assert list(table.missing(["fat"])[:, 0]) == [True] * 6 + [False] * 2


def test_samples_in_columns(read):
    columns = zip(*(line.split(";") for line in EUROPEAN.split()), strict=True)
    text = "Export\n" + "\n".join(map(";".join, columns))
    assert_array_equal(read(text, in_columns=True).numbers(NAMES), VALUES)
    with pytest.raises(ValueError, match="column 3, row '1100'"):
        read(text.replace("0,125", "?!"), in_columns=True).numbers(NAMES)


def test_workbook_cells(read, workbook):
    rows = [
        ["Export"],
        [],
        ["sample", "fat", 1100.0, 1102.5, "seen", "smoker", "two\nlines"],
        [7, 1.234, 1e-20, -2, date(1970, 1, 14), True, "a\tb"],
        ["008", "#DIV/0!", 0.1 + 0.7, 3, datetime(1970, 1, 2, 12), False, '"c"'],
    ]
    table = read(workbook(notes=[["About the fat"]], data=rows))
    assert list(table.lines) == [4, 5]
    assert table.text(["sample", "smoker", "two lines"]).tolist() == [["7", "True", "a\tb"], ["008", "False", '"c"']]
    assert_array_equal(table.floats(NAMES), [[1.234, 1e-20, -2], [np.nan, 0.1 + 0.7, 3]])
    assert list(table.times("seen", True)) == [13, 1.5]


def test_a_workbook_of_plain_numbers_reads_as_its_text_does(read, workbook):
    rows = [["Survey"], [], ["sample", "fat", 1100, 1102.5, 1105], ["007", 12.5, 0.1, 1 / 3, 2], [None, 8, -1e-9, 5, 7]]
    text = "\n".join(",".join("" if cell is None else str(cell) for cell in row) for row in rows)
    sheet, plain = read(workbook(a=rows)), read(text)
    assert (sheet.columns, sheet.lines.tolist()) == (plain.columns, plain.lines.tolist())
    assert_array_equal(sheet.values, plain.values)
    assert_array_equal(sheet.text(list(sheet.columns)), plain.text(list(plain.columns)))
    with pytest.raises(ValueError, match="line 6 is a second header"):
        read(workbook(a=[*rows, rows[2]]))


@pytest.mark.parametrize("cell", ["True", "1e", "0x10", "1_0", "1;", "1 2", "1\x002", "inf", "é"])
def test_only_numbers_are_read_as_numbers(read, cell):
    table = read(f"sample,fat,kind,x\na,,u,1\nb,{cell},v,2\n", encoding="utf-8")
    assert_array_equal(table.cells(["fat", "x"]), [[np.nan, 1], [np.inf, 2]])


def test_a_lone_mark_beside_decimal_commas(read):
    assert_array_equal(read("fat;x\n1,5;2,5\n.;,\n").values, [[1.5, 2.5], [np.nan, np.inf]])


@pytest.mark.parametrize("quote", ["", '"'])
def test_cells_keep_their_places_across_blocks_and_skipped_lines(read, monkeypatch, quote):
    monkeypatch.setattr("widefit.tables.records.CHUNK", 7)
    monkeypatch.setattr("widefit.tables.numbers.PARSED", 12)
    rows = [f"{quote}é{k}{quote},{k}.5,{'ab'[: k % 3]},{k if k % 2 else ''}" for k in range(10)]
    table = read("Title\nsample,fat,note,x\n" + "\n# 1\n,,,\n".join(rows))
    assert table.lines.tolist() == list(range(3, 33, 3))
    assert table.text(["sample", "note"]).tolist() == [[f"é{k}", "ab"[: k % 3]] for k in range(10)]
    assert_array_equal(table.cells(["fat", "x"]), [[k + 0.5, k if k % 2 else np.nan] for k in range(10)])


def test_a_failed_formula_is_not_a_missing_value(read, workbook):
    table = read(workbook(data=[["sample", "fat"], ["a", "#N/A"], ["b", "#DIV/0!"], ["c", 1]]))
    assert list(table.missing(["fat"])[:, 0]) == [True, False, False]
    with pytest.raises(ValueError, match="line 3, column 'fat': the value '#DIV/0!'"):
        table.numbers(["fat"])


def test_several_sheets_need_a_choice(read, workbook):
    content = workbook(old=[["sample", "fat"], ["a", 1]], new=[["sample", "fat"], ["a", 2]])
    assert read(content, sheet="New").numbers(["fat"]) == 2
    with pytest.raises(ValueError, match=r"'old', 'new'.*--sheet"):
        read(content)
    with pytest.raises(ValueError, match="no sheet 'newer'"):
        read(content, sheet="newer")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_limits_on_text(read, monkeypatch, limit, pack):
    monkeypatch.setattr(f"widefit.tables.sources.{limit}", 1000)
    with pytest.raises(ValueError, match="limit of 1,000"):
        read(pack((CLEAN + BODY * 100).encode()))


def test_limits_on_workbooks(read, workbook, monkeypatch):
    with pytest.raises(ValueError, match="20,001 rows and 16,384 columns"):
        read(workbook(data=[["fat"], *[[]] * 19_999, {"XFD": 1}]))
    monkeypatch.setattr("widefit.tables.workbooks.MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 bytes"):
        read(workbook(data=[["fat"], [1]]))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=5), st.sampled_from([",.", ";.", ";,", "\t,", ",,"]))
def test_numbers_come_back_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    with path.open("w", newline="") as file:
        rows = [[repr(number).replace(".", marks[1]) for number in (value, 0.5)] for value in values]
        csv.writer(file, delimiter=marks[0]).writerows([["x", "y"], *rows])
    assert list(read_table(path, ["y"]).numbers(["x"])[:, 0]) == values


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    path = tmp_path / "out.csv"
    write_table(path, [("=cmd()", ["=1+1", "-5", "@a", "a,\n"]), ("y", np.array([-1.5, -1e-30, 0, 2]))])
    written = pd.read_csv(path, converters={"y": float}).to_dict("list")
    assert written == {"'=cmd()": ["'=1+1", "-5", "'@a", "a,\n"], "y": [-1.5, -1e-30, 0, 2]}


@pytest.mark.parametrize(("encoding", "label"), [("cp1251", "Пшеница"), ("gbk", "小麦"), ("cp1253", "σίτος")])
def test_other_alphabets_need_their_encoding(read, encoding, label):
    content = CLEAN.replace("Zürich", label).encode(encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding).labels("sample")[1] == label
    assert read(CLEAN.replace("Zürich", "Größe «ação»").encode("cp1252")).labels("sample")[1] == "Größe «ação»"


@pytest.mark.parametrize("separator", [";", "\t"])
def test_points_that_may_separate_thousands(read, separator):
    content = "fat;b\n640;2.000\n12.480;7.125\n".replace(";", separator)
    with pytest.raises(ValueError, match=r"line 3, column 'fat'.*--decimal"):
        read(content).numbers(["fat"])
    assert read(content, decimal=",").numbers(["fat", "b"]).tolist() == [[640, 2000], [12480, 7125]]
    for table in (read(content, decimal="."), read(content.replace("2.000", "2.5"))):
        assert table.numbers(["fat"]).tolist() == [[640], [12.48]]


@pytest.mark.parametrize(("merge", "expected"), [("mean", [2, 5]), ("sum", [4, 5]), ("max", [3, 5])])
def test_repeated_names_are_merged_on_request(read, merge, expected):
    table = read("fat,TP53,b,TP53\n0,1,0,3\n0,NA,0,5\n", merge=merge)
    assert list(table.columns) == ["fat", "TP53", "b"]
    assert list(table.numbers(["TP53"])[:, 0]) == expected


def test_merged_cells_formulas_and_styled_cells_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Fat by sample"], ["sample", "fat", "twice"], ["a", 1.5, "=B3*2"], [None, None, 3], ["b", 2, 4]):
        book.active.append(row)
    for cells in ("A1:C1", "A3:A4", "B3:B4"):
        book.active.merge_cells(cells)
    book.active["XFD1048576"].number_format = "0.00"
    book.save(path := tmp_path / "book.xlsx")
    table = read_table(path, ["sample", "fat"])
    assert table.text(["sample", "fat"]).tolist() == [["a", "1.5"], ["a", "1.5"], ["b", "2"]]
    with pytest.raises(ValueError, match=r"line 3, column 'twice'.*no stored result"):
        table.numbers(["twice"])


def test_a_gzip_over_the_limit_is_refused_before_it_is_held(read, monkeypatch):
    content = gzip.compress(b"0," * 10**7, 1)
    for name in ("MAX_CELLS", "CHUNK"):
        monkeypatch.setattr(f"widefit.tables.sources.{name}", 10**5)
    tracemalloc.start()
    with pytest.raises(ValueError, match="limit of 100,000 cells"):
        read(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 10**6
