"""Files that hold numbers as numbers, and those of instruments."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widefit.spectra.instruments import BATCH, read_text
from widefit.tables.dialect import Dialect
from widefit.tables.reading import read_table

# The libraries that write these files do not all know pandas' own type for text.
CELLS, GENES, KINDS = (pd.Index(own.split(), dtype=object) for own in ("c1 c2 007", "Actb Gapdh Xist", "B T"))
COUNTS = pd.DataFrame([[0, 7.5, np.nan], [3, 0, 1e-9], [1, 2, 4]], CELLS, GENES)
KNOWN = pd.DataFrame({"kind": pd.Categorical(["B", "T", "B"], KINDS), "age": [61.0, 58, 70]}, CELLS)
AXIS, VALUES = np.array([1000.0, 1002, 1004, 1006]), np.array([0.5, -0.25, 1.5, 2])
JCAMP = (
    "##TITLE=a\n##XUNITS=NANOMETERS\n##YUNITS=ABSORBANCE\n##YFACTOR=0.25\n##FIRSTX=1000\n##LASTX=1006\n##NPOINTS=4\n"
)


def write_parquet(path):
    pytest.importorskip("pyarrow")
    KNOWN.join(COUNTS).to_parquet(path)


def write_h5ad(path):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(sparse.csr_matrix(COUNTS.to_numpy()), KNOWN.copy(), pd.DataFrame(index=GENES)).write_h5ad(path)


def write_rds(path):
    pytest.importorskip("rdata").write_rds(path, KNOWN.join(COUNTS).set_axis(CELLS))


WRITERS = {"parquet": write_parquet, "h5ad": write_h5ad, "rds": write_rds}


@pytest.mark.parametrize("ending", WRITERS)
def test_frames_keep_their_numbers_labels_and_row_names(tmp_path, ending):
    with warnings.catch_warnings(action="ignore"):
        WRITERS[ending](path := tmp_path / f"study.{ending}")
    table = read_table(path, id="cell")
    assert_array_equal(table.floats(["age", *COUNTS]), KNOWN[["age"]].join(COUNTS))
    assert table.text(["cell", "kind", "age"]).T.tolist() == [["c1", "c2", "007"], ["B", "T", "B"], ["61", "58", "70"]]
    assert ("age" in table.annotations) == (ending == "h5ad")
    with pytest.raises(ValueError, match="row 1, column 'Xist': the value '' is missing"):
        table.numbers(["Xist"])


def test_a_frame_with_samples_in_columns(tmp_path):
    pytest.importorskip("pyarrow")
    COUNTS.T.rename_axis("gene").reset_index().to_parquet(path := tmp_path / "turned.parquet")
    table = read_table(path, dialect=Dialect(in_columns=True), id="cell")
    assert list(table.labels("cell")) == list(COUNTS.index)
    assert_array_equal(table.floats(list(COUNTS)), COUNTS)


@pytest.mark.parametrize(
    ("name", "library", "kind"),
    [
        ("a.parquet", "pyarrow", "Parquet"),
        ("a.h5ad", "anndata", "AnnData"),
        ("a.RDS", "rdata", "R data"),
        ("a.spc", "spcfile", "SPC"),
        ("a.0", "brukeropus", "OPUS"),
        ("a.jdx", "jcamp", "JCAMP-DX"),
    ],
)
def test_a_bad_file_or_a_missing_library_is_named(tmp_path, monkeypatch, name, library, kind):
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip(library)
    (path := tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match=f"{name} cannot be read as {kind}"):
        read_table(path)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ValueError, match=r"pip install 'widefit\[formats\]'"):
        read_table(path)


@pytest.mark.parametrize(
    "text",
    [
        "1000 0.5\n1002 -0.25\n1004 1.5\n1006 2\n",
        "\ufeff1000,0.5\r\n1002,-.25\r\n1004,15E-1\r\n1006,2\r\n",
        "Scans: 32\nnm;A\n1000,0;0,5\n1002,0;-0,25\n1004,0;1,5\n1006,0;2\n>>>End<<<\n",
        "Points\r4\r1\r\r 1000  0.5 \r1002 -0.25\r\r1004 1.5\r1006 2\r7\r8\rEnd 1 2",
        "1006\t2\n1004\t1,5\n1002\t-0,25\n1000\t0,5\n",
    ],
)
def test_two_column_text(tmp_path, text):
    (tmp_path / "leaf 1.txt").write_text(text, encoding="utf-8")
    (tmp_path / "photo.png").touch()
    table = read_table(tmp_path, id="leaf")
    assert list(table.labels("leaf")) == ["leaf 1"]
    assert_array_equal(table.numbers([f"{position:g}" for position in AXIS]), [VALUES])
    assert "photo.png" in table.skipped[0]


@pytest.mark.parametrize("at", [0, 2, 4])
def test_no_line_of_a_text_spectrum_passes_for_a_header(tmp_path, at):
    path, lines = tmp_path / "a.txt", [f"{1000 + 2 * k},0.{k + 1}" for k in range(5)]

    def read(value):
        lines[at] = f"{1000 + 2 * at},{value}"
        path.write_text("\n".join(["5 points", *lines, "2 scans"]))
        return read_text(path)[0]

    assert_array_equal(read("NaN").values, np.where(np.arange(5) == at, np.nan, np.arange(1, 6) / 10))
    for value in ("0.5x", ""):
        with pytest.raises(ValueError, match=r"a\.txt cannot be read as two-column text"):
            read(value)


@pytest.mark.parametrize("marks", [",.", ".,"])
@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("form", [",.0f", ",.2f"])
@pytest.mark.parametrize("axis", [np.arange(1004, 995, -2), np.arange(1100, 1110, 2)])
def test_a_text_spectrum_with_thousands_separators(tmp_path, marks, separator, form, axis):
    values = [0.5, 12.125, 1234.5, -0.25, 3]
    lines = (f"{position:{form}}{separator}{value:,}\n" for position, value in zip(axis, values, strict=True))
    (tmp_path / "a.txt").write_text("Sample 1.5, dried\n" + "".join(lines).translate(str.maketrans(",.", marks)))
    assert_array_equal(read_text(tmp_path / "a.txt")[0][:2], [axis, values])


@pytest.mark.parametrize(
    "lines",
    [
        '"1002.5","0.25"\n"998.5","7"',
        '"1002,5","0,25"\n"998,5",7',
        '"1,002.5",0.25\n998.5,7',
        '"1002,5";"0,25"\n"998,5";"7"',
        "1002,5\t0,25\n998,5\t7",
    ],
)
def test_a_text_spectrum_with_quotes(tmp_path, lines):
    (tmp_path / "a.csv").write_text(f'"nm","absorbance"\n\n{lines}\n')
    assert_array_equal(read_text(tmp_path / "a.csv")[0][:2], [[1002.5, 998.5], [0.25, 7]])


def test_one_stray_comma_makes_no_thousands_separators_of_decimal_points(tmp_path):
    (tmp_path / "a.txt").write_text("1.234 0.125\n1.236 0,250\n1.238 0.375\n")
    assert_array_equal(read_text(tmp_path / "a.txt")[0][:2], [[1.234, 1.236, 1.238], [0.125, 0.25, 0.375]])


def test_a_spectrum_out_of_order_is_the_fault_of_its_own_row(tmp_path):
    for name, axis in zip("abc", (AXIS, np.take(AXIS, [0, 2, 1, 3]), AXIS), strict=True):
        (tmp_path / f"{name}.txt").write_text("".join(map("{} {}\n".format, axis, VALUES, strict=True)))
    table = read_table(tmp_path, dialect=Dialect(allows_faults=True))
    assert table.faults == {2: "The positions of the spectrum b neither rise nor fall"}
    assert_array_equal(table.floats(list(table.columns))[[0, 2]], [VALUES, VALUES])


def test_a_damaged_text_spectrum_leaves_its_neighbours_their_own_values(tmp_path):
    values = np.random.default_rng(0).normal(size=(BATCH + 3, 4))
    for row, own in enumerate(values.tolist()):
        remark = " # lamp changed\n" * (row % 2)
        (tmp_path / f"{row:02}.txt").write_text(remark.join(map("{} {}\n".format, AXIS, own, strict=True)))
    (tmp_path / "05.txt").write_text("1000 1\n1002 NaN\ninf 2\n1006 3\n")
    values[5] = np.nan
    table = read_table(tmp_path, dialect=Dialect(allows_faults=True))
    assert_array_equal(table.floats(list(table.columns)), values)
    assert list(table.faults) == [6]
    assert "the line 'inf 2'" in table.faults[6]


def test_an_opus_file_that_is_cut_short_is_refused(shared, tmp_path):
    pytest.importorskip("brukeropus")
    content = (shared / "instrument-files" / "BF_lo_01_soil_cal.1").read_bytes()
    for share in (0.3, 0.6, 0.8):
        (tmp_path / "a.0").write_bytes(content[: int(share * len(content))])
        with pytest.raises(ValueError, match="cut short"):
            read_table(tmp_path)


def test_faults_in_a_folder_name_their_file(tmp_path):
    pytest.importorskip("jcamp")
    (tmp_path / "a.dx").write_text(f"{JCAMP}##XYDATA=(X++(Y..Y))\n1000 2 -1 6 8\n##END=\n")
    assert_array_equal(read_table(tmp_path).numbers([f"{position:g} nm" for position in AXIS]), [VALUES])
    for name, text, cause in [
        ("b.dx", f"{JCAMP}##XYDATA=(X++(Y..Y))\n1000 2 -1 6\n##END=\n", "b.dx cannot be read as JCAMP-DX: Mismatch"),
        ("b.dx", f"{JCAMP}##XYDATA=(X++(Y..Y))\n1000BJ\n1002EJJ\n##END=\n", "b.dx cannot be read as JCAMP-DX: Y-Check"),
        ("b.dx", (tmp_path / "a.dx").read_text().replace("ABSORBANCE", "TRANSMITTANCE"), "b has values of transm"),
        ("b.txt", "1000 1\n1002 oops\n1004 3\n", "b.txt cannot be read as two-column text"),
        ("b.txt", "1000 1\n1002 2\n", "spectrum 2, column '1004 nm'.*does not cover"),
    ]:
        (tmp_path / name).write_text(text)
        with pytest.raises(ValueError, match=cause):
            read_table(tmp_path).numbers(["1004 nm"])
        (tmp_path / name).unlink()


def test_real_instrument_files_read_as_their_libraries_read_them(shared):
    jcamp, spcfile, opus = map(pytest.importorskip, ["jcamp", "spcfile", "brukeropus"])
    blocks = {"BF_lo_01_soil_cal.1": "a", "test_spectra.0": "r", "issue82_Opus_test.0": "a"}
    for path in (shared / "instrument-files").iterdir():
        if path.name == "m_ordz.spc":
            with pytest.raises(ValueError, match=r"m_ordz\.spc cannot be read as SPC"):
                read_table(path)
        elif path.suffix != ".md":
            if path.name in blocks:
                block = getattr(opus.read_opus(str(path)), blocks[path.name])
                axis, values = block.x, [block.y]
            elif path.suffix.lower() == ".spc":
                axis, values = spcfile.SPCFile(path).x, [own.y for own in spcfile.SPCFile(path)]
            else:
                axis, values = (found := jcamp.readfile(path))["x"], [found["y"]]
            with warnings.catch_warnings(record=True, action="always") as warned:
                table = read_table(path)
            assert len(warned) == (path.name == "SPECFILE.DX")
            assert_array_equal(table.numbers(list(table.columns)), values)
            assert_allclose([float(name.split()[0]) for name in table.columns], axis, rtol=1e-9)
