"""Tables and scans from their files to arrays, beside pandas and nibabel."""

import csv
import struct
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import brukeropus
import jcamp
import nibabel as nib
import numpy as np
import pandas as pd
import spcfile
from timing import compare, python_peer, row
from workloads import RUN, capped, fresh, sized

from widefit import Scans
from widefit.tables.reading import read_table

# What each form passes to both `to_csv` and `read_csv`, and what only to `to_csv`.
FORMS = {
    "17 digits": ({}, {}),
    "6 decimals": ({}, {"float_format": "%.6f"}),
    "semicolons and decimal commas": ({"sep": ";", "decimal": ","}, {"float_format": "%.6f"}),
    "quoted names and ids": ({}, {"quoting": csv.QUOTE_NONNUMERIC}),
}


def random_frame(n, p):
    values = np.random.default_rng(RUN.seed).normal(size=(n, p))
    return pd.DataFrame(values, pd.Index([f"s{i}" for i in range(n)], name="sample"), [f"x{j}" for j in range(p)])


def matrix(path):
    table = read_table(path, ["sample"])
    return table.numbers(list(table.columns)[1:])


@row
def table_row(path, frame, write, read):
    def score(values):
        return f"largest error {np.abs(values - frame.to_numpy()).max():.1g}"

    write(path)
    peer = python_peer("pandas", lambda: read(path, index_col=0).to_numpy())
    return compare(partial(matrix, path), score, [peer], path.read_bytes) | {"shape": "{} x {}".format(*frame.shape)}


@row
def spectra_row(folder, ending, write, read):
    axis, count = np.linspace(4000, 400, 1000), fresh(sized(2000, 50))
    values = np.random.default_rng(RUN.seed).random((count, len(axis))).round(4)
    (folder := folder / ending).mkdir()
    paths = [folder / f"s{i:04}.{ending}" for i in range(count)]
    for path, spectrum in zip(paths, values, strict=True):
        write(path, axis, spectrum)

    def ours():
        table = read_table(folder)
        return table.numbers(list(table.columns))

    peer = python_peer("its library", lambda: np.array([read(path) for path in paths]))
    found = compare(ours, lambda X: f"largest error {np.abs(X - values).max():.1g}", [peer])
    return found | {"shape": "{} x {}".format(*values.shape)}


def write_text(path, axis, values):
    path.write_text("".join(map("{:.4f} {}\n".format, axis, values, strict=True)))


def write_jcamp(path, axis, values):
    header = f"##TITLE=s\n##FIRSTX={axis[0]}\n##LASTX={axis[-1]}\n##NPOINTS={len(axis)}\n##XYDATA=(X++(Y..Y))\n"
    lines = (f"{axis[at]:.4f} {' '.join(map(str, values[at : at + 10]))}\n" for at in range(0, len(axis), 10))
    path.write_text(header + "".join(lines) + "##END=\n")


def write_spc(path, axis, values):
    """The newer layout, with one spectrum of floats."""
    header = struct.pack("<3BbI2dI2B", 0, 0x4B, 0, -128, len(axis), axis[0], axis[-1], 1, 1, 2)
    path.write_bytes(header.ljust(512, b"\0") + struct.pack("<Bb30x", 0, -128) + values.astype("<f4").tobytes())


def write_opus(path, axis, values):
    """A directory, a block of absorbances and its parameters."""
    values = values.astype("<f4")
    ranges = {b"FXV": axis[0], b"LXV": axis[-1], b"CSF": 1, b"MXY": values.max(), b"MNY": values.min()}
    facts = b"".join(struct.pack("<4s2hi", key, 0, 2, own) for key, own in ((b"DPF", 1), (b"NPT", len(axis))))
    facts += b"".join(struct.pack("<4s2hd", key, 1, 4, own) for key, own in ranges.items())
    facts += struct.pack("<4s2h4s8s", b"DXU", 3, 2, b"WN", b"END")
    blocks = 0x3400, 9, 24, 0x100F, len(axis), 60, 0x101F, len(facts) // 4, 60 + values.nbytes
    path.write_bytes(struct.pack("<4sd12i", b"\n\n\xfe\xfe", 920622, 24, 3, 3, *blocks) + values.tobytes() + facts)


# Each format's ending, its writer, and its library's call.
SPECTRA = {
    "text spectra": ("txt", write_text, lambda path: np.loadtxt(path)[:, 1]),
    "JCAMP-DX": ("jdx", write_jcamp, lambda path: jcamp.readfile(path)["y"]),
    "SPC": ("spc", write_spc, lambda path: spcfile.SPCFile(path).y),
    "OPUS": ("0", write_opus, lambda path: brukeropus.read_opus(path).a.y),
}


@row
def scans_row(folder, ending, count, sides):
    images = 1000 + np.random.default_rng(RUN.seed).standard_normal((count, *sides), np.float32)
    paths = [folder / f"{i}.{ending}" for i in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        nib.Nifti1Image(image, np.eye(4)).to_filename(path)
    peer = python_peer("nibabel", lambda: np.stack([nib.load(path).get_fdata(dtype=np.float32) for path in paths]))
    read = partial(Scans, paths, np.arange(len(paths)))
    found = compare(read, peers=[peer], floor=lambda: [path.read_bytes() for path in paths])
    return found | {"shape": " x ".join(map(str, images.shape))}


def rows():
    pd.set_option("mode.max_threads", 1)
    wide, sheet = random_frame(capped(100, 30), fresh(sized(10_000, 1000))), random_frame(fresh(sized(200, 30)), 200)
    with TemporaryDirectory() as name:
        folder = Path(name)
        for form, (dialect, style) in FORMS.items():
            write, read = partial(wide.to_csv, **dialect, **style), partial(pd.read_csv, **dialect)
            yield table_row(f"Read CSV with {form}", folder / "table.csv", wide, write, read)
        tall = random_frame(fresh(sized(10_000, 1000)), capped(100, 30))
        yield table_row("Read a tall CSV", folder / "table.csv", tall, tall.to_csv, pd.read_csv)
        narrow = random_frame(fresh(sized(200_000, 5000)), 5)
        yield table_row("Read a narrow CSV", folder / "table.csv", narrow, narrow.to_csv, pd.read_csv)
        read = partial(pd.read_excel, engine="calamine")
        yield table_row("Read a workbook", folder / "table.xlsx", sheet, sheet.to_excel, read)
        for kind, parts in SPECTRA.items():
            yield spectra_row(f"Read a folder of {kind}", folder, *parts)
        for ending in ("nii", "nii.gz"):
            yield scans_row(f"Read .{ending} scans", folder, ending, fresh(sized(100, 20)), (40, 48, 40))
        yield scans_row("Read .nii scans at 2 mm", folder, "nii", fresh(sized(40, 4)), (91, 109, 91))
