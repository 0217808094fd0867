from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from widefit.cli import main
from widefit.datasets import make_envelope, make_scans, make_signal


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, and return what it printed."""

    def run(command):
        status = main(command.split())
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed

    return run


@pytest.fixture
def refused(capsys, tmp_path):
    """Run a command that must fail with a short message and change no file, and return the message."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refused(command):
        before = files()
        assert main(command.split()) == 2
        message = capsys.readouterr().err
        assert message.startswith("widefit: error: ")
        assert len(message) < 600
        assert files() == before
        return message

    return refused


@pytest.fixture
def samples():
    """A table with ids, a response and six predictors, also written as samples.csv."""
    data = make_envelope(40, 6, n_active=3, noise=0.5)
    table = pd.DataFrame(data.data, columns=list("abcdef"))
    table.insert(0, "y", data.target)
    table.insert(0, "sample", [f"{row:03}" for row in range(40)])
    table.to_csv("samples.csv", index=False)
    return table


@pytest.fixture
def study(tmp_path):
    """Simulated visits, also written as study/visits.csv with each scan as NIfTI and as .npy."""
    data = make_scans(make_signal("square", (4, 5))[..., None] * [1, 0, 1], 30, 3, n_covariates=1)
    folder = tmp_path / "study"
    folder.mkdir()
    affine = np.diag([2.0, 2.0, 3.0, 1.0])
    table = pd.DataFrame({"who": [f"{subject:03}" for subject in data.subjects], "month": data.times * 6})
    table = table.assign(age=data.covariates[:, 0], score=data.y)
    table["nifti"], table["array"] = ([f"{row}.{suffix}" for row in table.index] for suffix in ("nii.gz", "npy"))
    for row, image in enumerate(data.images):
        nib.Nifti1Image(image, affine).to_filename(folder / table["nifti"][row])
        np.save(folder / table["array"][row], image)
    table.to_csv(folder / "visits.csv", index=False)
    return SimpleNamespace(table=table, affine=affine, **data)


@pytest.fixture
def prepared(run, monkeypatch):
    """Run a `fit` command as far as the fit, and return the study with what was `printed`."""

    def prepared(command):
        studies = []
        with monkeypatch.context() as patch:
            patch.setattr("widefit.cli.fit.fit_and_write", lambda read, *_: studies.append(read()))
            printed = run(command).out
        return SimpleNamespace(**vars(studies[0]), printed=" ".join(printed.split()))

    return prepared


@pytest.fixture
def no_report(monkeypatch):
    """An empty report, for tests of other things. Drawing it would take most of their time."""
    monkeypatch.setattr("widefit.cli.fit.write_report", lambda path, *_, **__: path.touch())
