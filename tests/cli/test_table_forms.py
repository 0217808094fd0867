"""A table is read as its clean form is, or refused with the cause."""

from pathlib import Path

import pandas as pd
import pytest

FIT = "fit envelope table.csv --response y --n-components 1 --alpha 0 --out result"
CLEAN = "y,x\n1,0\n3,1\n5.5,2\n6.5,3\n9,4\n11,5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("5.5,2", '"5.5", "2e0"'),
        "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.split())),
    ],
)
def test_forms_that_are_read(run, text):
    Path("table.csv").write_bytes(text.encode())
    run(FIT)
    written = pd.read_csv("result/coefficients.csv", index_col="term")["y"].to_dict()
    slope = 34.5 / 17.5
    assert written == pytest.approx({"(intercept)": 6 - 2.5 * slope, "x": slope})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("y,x\n", "no rows"),
        ("y\n1\n2\n", "no column left"),
        ("y,x\n,1\nNA,2\n", "No row"),
        (CLEAN.replace(",", ";"), "commas"),
        (CLEAN.replace(",", "\t"), "commas"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("My export\n" + CLEAN, "header on line 1 has 1"),
        (CLEAN.replace("5.5", "5,5"), "line 4 has 3 cells"),
        (CLEAN.replace("5.5,2", "5.5"), "line 4 has 1 cells"),
        (CLEAN.replace("5.5,2", '"5.5,2'), "not CSV"),
        (CLEAN.replace("5.5,2", '"5,5",2'), "line 4, column 'y': the value '5,5'"),
        (CLEAN.replace("5.5,2", "5.5,>1700"), "line 4, column 'x': the value '>1700'"),
        (CLEAN.replace("5.5,2", "5.5,inf"), "line 4, column 'x': the value 'inf'"),
        (CLEAN.replace("5.5,2", "5.5,NaN"), "line 4, column 'x': the value 'NaN' is missing"),
        (CLEAN.replace("y,x\n", "y,x\n%,nm\n"), "line 2"),
        ("y,x,x\n1,2,3\n", "more than one column named 'x'"),
    ],
)
def test_forms_that_are_refused(refused, content, cause):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in refused(FIT)
