"""Visit times and text covariates."""

import json

import pytest
from numpy.testing import assert_allclose

from widefit.tables.covariates import term_frame, with_coding
from widefit.tables.layout import Layout
from widefit.tables.reading import read_table


def covariate_frame(table, names, levels=None):
    layout = Layout(levels=levels) if levels else with_coding(table, Layout(), names)
    return term_frame(table, names, layout), layout.levels


@pytest.fixture
def column(tmp_path):
    def column(*cells):
        path = tmp_path / "table.csv"
        path.write_text("x;row\n" + "".join(f"{cell};{row}\n" for row, cell in enumerate(cells)))
        return read_table(path, ["x"])

    return column


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        (["10", "2", "0,5"], [10, 2, 0.5]),
        (["m108", "bl", "M12", "m06", "sc"], [108, 0, 12, 6, -1]),
        (["ses-10", "ses-02", "ses-1"], [10, 2, 1]),
        (["ses-M00", "ses-M018"], [0, 18]),
        (["v10", "Baseline", "V2"], [10, 0, 2]),
        (["year 1", "week 4", "6 months", "day -7"], [12, 28 * 12 / 365.25, 6, -7 * 12 / 365.25]),
        (["1970-02-01", "1970-01-02T06:00:00"], [31, 1.25]),
        (["13/01/1970", "01/02/1970"], [12, 31]),
        (["1/13/1970", "1/2/1970 6:00 PM"], [12, 1.75]),
        (["13.01.1970", "01.02.1970"], [12, 31]),
        (["1 Feb 1970", "02-Jan-1970"], [31, 1]),
        (["1600-01-01", "1970-01-01"], [-135140, 0]),
        (["19700131", "19700201"], [30, 31]),
    ],
)
def test_times(column, labels, times):
    assert_allclose(column(*labels).times("x", ordered=True), times)


def test_a_code_has_the_same_time_in_any_table(column):
    labels = ["bl", "week 4", "m06", "y2"]
    assert list(column(*labels).times("x", True)) == [column(label).times("x", True)[0] for label in labels]


@pytest.mark.parametrize(
    "labels", [["pre", "post"], ["m06", "v2"], ["1", "2", "late"], ["1", "9" * 400], ["2021-02-30", "2021-02-01"]]
)
def test_labels_without_an_order(column, labels):
    assert column(*labels).times("x", ordered=False) is None
    with pytest.raises(ValueError, match=r"line \d, column 'x'.*no place in time"):
        column(*labels).times("x", ordered=True)


def test_ambiguous_dates_are_refused(column):
    with pytest.raises(ValueError, match="line 3, column 'x': the value '01/02/2024' could have its day or its month"):
        column("01/01/2024", "01/02/2024").times("x", ordered=False)


@pytest.mark.parametrize("levels", [["1.5 T", "3 T"], ["0 = none", "1 = mild"], ["10 mg", "20 mg", "placebo"]])
def test_levels_may_start_with_a_number(column, levels):
    assert covariate_frame(column(*levels * 2), ["x"])[1] == {"x": levels}


def test_text_becomes_indicators_and_is_coded_alike_later(column):
    frame, levels = covariate_frame(column("Oslo", "Bern", "Oslo", "Rome"), ["x", "row"])
    assert list(frame) == ["x=Oslo", "x=Rome", "row"]
    assert frame.to_numpy().T.tolist() == [[1, 0, 1, 0], [0, 0, 0, 1], [0, 1, 2, 3]]
    later, _ = covariate_frame(column("ROME"), ["X"], json.loads(json.dumps(levels)))
    assert later.to_dict("list") == {"x=Oslo": [0], "x=Rome": [1]}
    with pytest.raises(ValueError, match="line 3, column 'x': the value 'Lima' is a level that the model has not seen"):
        covariate_frame(column("Rome", "Lima"), ["x"], levels)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1", "2", "unknown"], "line 4, column 'x': the value 'unknown'"),
        (["<0.5", "<0.5", "2"], "line 2, column 'x': the value '<0.5'"),
        (["#REF!", "#REF!", "2"], "line 2, column 'x': the value '#REF!'"),
        (["F", "M", "#NAME?", "F"], "line 4.*a spreadsheet's error"),
        (["61 kg", "72 kg", "80 kg", "61 kg"], "line 2, column 'x': the value '61 kg'"),
        (["3", "3", "3 mg", "3 mg"], "line 4, column 'x': the value '3 mg'"),
        (["1", "", "NA"], "line 3.*missing.*line 4"),
        (["F", "M", "", "F"], "line 4.*missing"),
        (["AA", "AA", "Aa"], "line 4.*'Aa' differs from 'AA' only in case"),
        (["a", "b", "c"], "different text in every row"),
    ],
)
def test_bad_covariates(column, cells, cause):
    with pytest.raises(ValueError, match=cause):
        covariate_frame(column(*cells), ["x"])


def test_two_digit_years_need_evidence_of_their_place(column):
    with pytest.raises(ValueError, match="'19-04-23' could have its day or its month first, or its year"):
        column("19-04-23", "20-11-05").times("x", ordered=True)
    assert list(column("70-01-03", "70-02-01").times("x", ordered=True)) == [2, 31]
