"""What reaches the fit from a table with traps in it, and that an ordinary table passes as it is."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

FIT = "fit envelope t.csv --response y --out result"
ROWS = 48


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def genes(rng):
    names = [f"{first}{second}1" for first in "KLM" for second in "ABCDE"]
    table = pd.DataFrame(rng.normal(6, 1, (ROWS, len(names))).round(3), columns=names)
    return table.assign(y=(30 + 3 * table["KA1"] + rng.normal(size=ROWS)).round(2))


def spectra(rng, rows=ROWS, header="{}"):
    values = 1 + 0.01 * rng.normal(size=(rows, 50)).cumsum(axis=1)
    return pd.DataFrame(values.round(5), columns=[header.format(600 + at) for at in range(50)])


def save(table, **how):
    table.to_csv("t.csv", **{"index": False} | how)


def same_groups(found, expected):
    return found is not None and np.array_equal(pd.factorize(found)[0], pd.factorize(expected)[0])


@pytest.mark.parametrize(("column", "value"), [("y", -99), ("y", 4810), ("LC1", 9999), ("MA1", -1e6)])
def test_a_gross_value_is_refused_until_it_is_excluded_or_kept(prepared, refused, genes, column, value):
    genes.loc[11, column] = value
    save(genes.assign(tube=[f"T{row}" for row in range(ROWS)]))
    assert f"line 13, column '{column}': the value '{float(value)}'" in refused(FIT)
    assert "--exclude T11" in refused(f"{FIT} --id tube")
    for options in ("--id tube --exclude T11", "--exclude line:13", "--exclude 13"):
        study = prepared(f"{FIT} {options}")
        assert_array_equal(study.y, genes["y"].drop(11))
        assert [row["line"] for row in study.left_out] == [13]
    assert len(prepared(f"{FIT} --id tube --keep T11").y) == len(prepared(f"{FIT} --keep all").y) == ROWS
    assert "--exclude T99 names no row" in refused(f"{FIT} --id tube --exclude T99")


def test_a_named_code_is_a_missing_value(prepared, refused, genes):
    genes.loc[[2, 30], "y"] = -888
    save(genes)
    assert_array_equal(prepared(f"{FIT} --missing -888").y, genes["y"].drop([2, 30]))


@pytest.mark.parametrize("on_top", [False, True])
@pytest.mark.parametrize("statistics", [["mean"], ["sum", "count"], ["median", "std", "min", "max"], ["sem", "var"]])
def test_rows_of_statistics_are_left_out_whatever_their_labels(prepared, genes, statistics, on_top):
    extra = genes.agg(statistics).round(3).set_axis([f"Zeile {at}" for at in range(len(statistics))])
    save(pd.concat([extra, genes] if on_top else [genes, extra]).rename_axis("tube"), index=True)
    study = prepared(f"{FIT} --id tube")
    assert_array_equal(study.y, genes["y"])
    assert f"{len(statistics)} with statistics of the other rows: Zeile 0" in study.printed
    assert_array_equal(prepared(f"{FIT} --id tube --exclude 5").y, genes["y"].drop(5))


def test_a_row_that_is_only_called_a_summary_is_refused(prepared, refused, genes):
    save(genes.rename(index={20: "Subtotal"}).rename_axis("tube"), index=True)
    assert "line 22 looks like a summary, 'Subtotal'" in refused(f"{FIT} --id tube")
    assert len(prepared(f"{FIT} --id tube --keep Subtotal").y) == ROWS
    save(genes.assign(grade=["good", "average"] * (ROWS // 2)).iloc[:, ::-1])
    assert len(prepared(FIT).y) == ROWS


def test_a_class_that_looks_missing(prepared, refused, genes):
    command = f"{FIT} --family multinomial"
    save(genes.assign(y=["--", "-", "+", "NA"] * (ROWS // 4)))
    assert set(prepared(f"{command} --missing NA").y) == {"--", "-", "+"}
    save(genes.assign(y=["EU", "NA", "AS"] * (ROWS // 3)))
    assert "--categorical y or --missing=NA" in refused(command)
    assert len(prepared(f"{command} --categorical y").y) == ROWS
    assert len(prepared(f"{command} --missing NA").y) == len(prepared(f"{FIT} --family binomial").y) == 32
    save(genes.assign(y=["NA"] * 3 + ["AD", "CN", "MCI"] * 15))
    assert len(prepared(command).y) == 45


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("Nr", np.arange(ROWS)),
        ("tube", 5200 + np.random.default_rng(0).permutation(ROWS)),
        ("vial", np.cumsum(np.random.default_rng(0).integers(1, 4, ROWS))),
        ("RecordID", np.random.default_rng(0).integers(1e5, 1e6, ROWS)),
        ("measured", 20240301 + np.arange(ROWS) % 7),
        ("Batch", np.arange(ROWS) % 4),
    ],
)
def test_numbers_that_only_name_things_are_no_predictors(prepared, genes, name, numbers):
    save(genes.assign(**{name: numbers}))
    assert list(prepared(FIT).X) == list(genes)[:-1]


@pytest.mark.parametrize("header", ["Abs{}", "spectrum_{}.0", "{} nm", "ch_{}"])
def test_laboratory_values_beside_a_spectrum_are_no_predictors(prepared, rng, header):
    X = spectra(rng, header=header)
    save(X.assign(ash=rng.normal(size=ROWS), y=rng.normal(size=ROWS)))
    assert list(prepared(FIT).X) == list(X)


@pytest.mark.parametrize("form", ["NM_{:06}", "NM_{}", "{}", "{}.0712", "mz{}.5"])
def test_the_neighbours_of_accession_numbers_and_masses_are_predictors(prepared, rng, genes, form):
    names = ["XR_1", *map(form.format, np.sort(rng.choice(70000, 14, replace=False))), "y"]
    save(genes.set_axis(names, axis=1))
    assert list(prepared(FIT).X) == names[:-1]


@pytest.mark.parametrize("share", [0.3, 0.7, 0.96])
@pytest.mark.parametrize("mark", ["BLQ", "< LOQ", "not detected"])
def test_a_marker_below_its_limit_does_not_vanish(refused, genes, mark, share):
    save(genes.assign(KB1=genes["KB1"].astype(object).where(genes["KB1"] > genes["KB1"].quantile(share), mark)))
    assert f"column 'KB1': the value '{mark}'" in refused(FIT)


@pytest.mark.parametrize("name", ["Donor", "tree", "core"])
@pytest.mark.parametrize("kind", [str, int])
def test_replicates_that_another_column_marks_stay_together(prepared, rng, genes, name, kind):
    sample = rng.permutation(np.arange(ROWS) // 3)
    labels = [f"c{number}" if kind is str else 40 + number for number in sample]
    save(genes.assign(y=rng.normal(size=ROWS)[sample], scan=range(ROWS), **{name: labels}))
    study = prepared(f"{FIT} --id scan")
    assert same_groups(study.groups, sample)
    assert name not in study.X


def test_replicates_are_found_by_their_likeness_too(prepared, rng):
    sample = np.arange(ROWS) // 2
    X = spectra(rng).iloc[sample].reset_index(drop=True) + rng.normal(0, 1e-3, (ROWS, 50))
    save(X.assign(y=rng.normal(size=ROWS)[sample]))
    assert same_groups(prepared(FIT).groups, sample)
    save(X.assign(y=rng.normal(size=ROWS), plot=[f"p{number}" for number in sample]))
    assert same_groups(prepared(FIT).groups, sample)


def test_codes_and_dates_as_predictors(prepared, refused, genes):
    codes, days = np.tile([3, 17, 209, 764], ROWS // 4), np.arange(ROWS) * 9
    dates = (pd.Timestamp("1970-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    save(genes.assign(centre=codes, farm=codes, drawn=dates))
    assert "--categorical farm or --numeric farm" in refused(FIT)
    X = prepared(f"{FIT} --numeric farm --predictor centre --predictor drawn").X
    assert list(X)[-5:] == ["centre=17", "centre=209", "centre=764", "farm", "drawn"]
    assert_array_equal(X[["centre=209", "farm", "drawn"]].T, [codes == 209, codes, days])
    assert "farm=764" in prepared(f"{FIT} --categorical farm").X


def test_columns_may_come_from_the_reference(prepared, refused, rng):
    ids = [f"s{row}" for row in range(ROWS)]
    save(spectra(rng).assign(tube=ids))
    lab = pd.DataFrame({"Tube": ids, "y": rng.normal(size=ROWS), "ph": rng.normal(size=ROWS), "cow": range(ROWS)})
    lab["cow"] //= 4
    lab.iloc[::-1].to_csv("lab.csv", index=False)
    command = f"{FIT} --id tube --reference lab.csv --predictor ph --group cow"
    study = prepared(command)
    assert_allclose(study.X["ph"], lab["ph"])
    assert same_groups(study.groups, lab["cow"])
    lab.assign(ph=["high", *lab["ph"][1:]]).iloc[::-1].to_csv("lab.csv", index=False)
    assert f"lab.csv, line {ROWS + 1}, column 'ph'" in refused(command)


@pytest.mark.parametrize("first", [0, 1])
def test_a_turned_table_with_an_index_before_its_names(prepared, genes, first):
    turned = genes.rename(index="s{}".format).T.rename_axis("gene").reset_index()
    save(turned.set_axis(first + turned.index), index=True)
    assert_allclose(prepared(f"{FIT} --samples-in-columns --id sample").X, genes.drop(columns="y"))


def test_a_geo_series_matrix(prepared, genes):
    def line(name, cells):
        return "\t".join([name, *(f'"{cell}"' for cell in cells)])

    X = genes.drop(columns="y").rename(index="GSM{}".format)
    lines = [
        '!Series_title\t"y, by age"',
        *['!Series_summary\t"More words"'] * 60,
        line("!Sample_title", X.index),
        line("!Sample_characteristics_ch1", [f"y: {value}" for value in genes["y"]]),
        line("!Sample_characteristics_ch1", [f"age: {value}" for value in genes["KA1"]]),
        "!series_matrix_table_begin",
        X.T.to_csv(sep="\t", index_label="ID_REF", lineterminator="\n") + "!series_matrix_table_end\n",
    ]
    Path("t.csv").write_bytes(gzip.compress("\n".join(lines).encode()))
    study = prepared(f"{FIT} --id ID_REF")
    assert_allclose(np.c_[study.X, study.y], genes)
    assert list(study.rows.labels("ID_REF")) == list(X.index)


def test_ordinary_tables_pass_whole(prepared, rng):
    doses = np.repeat([0, 1, 3, 10, 30, 100, 300, 1000], ROWS // 8)
    table = pd.DataFrame(
        {
            **{f"count {letter}": rng.negative_binomial(0.4, 0.002, ROWS) for letter in "abcdefgh"},
            **{f"marker {letter}": rng.lognormal(0, 2, ROWS) for letter in "abcdefgh"},
            "dose": doses,
            "day": np.arange(ROWS),
            "minutes": 10 * np.arange(ROWS),
            "rare": np.arange(ROWS) == 5,
            "y": np.log1p(doses),
        }
    ).astype(float)
    for how in ({}, {"sep": ";"}, {"sep": ";", "decimal": ","}, {"sep": " "}):
        save(table, **how)
        study = prepared(FIT)
        assert_allclose(np.c_[study.X, study.y], table)
        assert study.groups is None


def test_a_standard_that_is_measured_twice_is_no_minimum(prepared, rng):
    table = pd.DataFrame(np.outer(np.r_[1:21, 1], rng.uniform(1, 2, 4)), columns=[*"abcy"])
    Path("t.csv").write_text(table.to_csv(index=False).replace(",", ", "))
    assert_allclose(prepared(FIT).y, table["y"])


def test_the_visits_table_gets_the_same_checks(prepared, refused, study):
    table = study.table.assign(clinic=np.tile([2, 11, 127], 30), unit=np.repeat([13, 94, 611], 30))
    table["seen"] = pd.date_range("1970-01-01", periods=90, freq="7D")
    table.loc[4, "age"] = -999
    table.to_csv("study/visits.csv", index=False)
    command = "fit tensor study/visits.csv --response score --subject who --image array --out result"
    assert "--exclude line:6" in refused(f"{command} --covariate age")
    assert "--categorical unit" in refused(f"{command} --covariate unit")
    found = prepared(f"{command} --covariate clinic --covariate seen --covariate age --exclude 001")
    assert found.layout.levels == {"clinic": ["2", "11", "127"]}
    assert_array_equal(found.X.covariates[:, 2], 7 * np.delete(np.arange(90), [3, 4, 5]))


def test_real_tables_pass_whole(prepared, shared):
    for path in sorted(shared.glob("tasks/[st]*/*.npz")):
        task = np.load(path)
        X, y = task["X"][:, :: task["X"].shape[1] // 400 + 1].round(6), task["y"].reshape(len(task["y"]), -1)
        names = (
            task["axis"][:: task["X"].shape[1] // 400 + 1] if "axis" in task else map("V{}".format, range(X.shape[1]))
        )
        responses = {f"y{'abcdefghijklmnopqrstuvwxyz'[at]}": column for at, column in enumerate(y.T)}
        save(pd.DataFrame(X, columns=list(names)).assign(**responses))
        family = {"binary": "binomial", "multiclass": "multinomial"}.get(str(task["kind"]), str(task["kind"]))
        study = prepared(
            f"fit envelope t.csv --out result --family {family} --response {' --response '.join(responses)}"
        )
        assert study.X.shape == X.shape, path.name
    for path in sorted(shared.glob("envelope/data/*.csv*")):
        table = pd.read_csv(path)
        study = prepared(f"fit envelope {path} --out result --response {table.columns[0]}")
        assert len(study.y) == len(table), path.name
        assert study.layout.ignored == BESIDE_SPECTRA.get(path.stem, []), path.name


BESIDE_SPECTRA = {"corn": ["oil"], "tecator": ["fat", "protein"], "wheatprotein": ["protein", "low_protein"]}
