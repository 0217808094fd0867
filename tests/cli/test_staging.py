import os
import signal
import stat
from pathlib import Path

import pytest

from widefit import cli
from widefit.cli.staging import staged

NAMES = ["a.csv", "b.csv", "c.csv", "d.csv"]


def write(folder, text, names=NAMES, overwrite=True, meanwhile=lambda: None):
    with staged(folder, NAMES, overwrite) as draft:
        for name in names:
            (draft / name).write_text(text)
        meanwhile()


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_command_is_kept_out_of_a_folder_in_use(tmp_path, overwrite):
    def second():
        with pytest.raises(ValueError, match="Another widefit command"):
            write(tmp_path / "out", "second", overwrite=overwrite)

    write(tmp_path / "out", "first", overwrite=overwrite, meanwhile=second)
    assert contents(tmp_path / "out") == dict.fromkeys(NAMES, "first")


def test_a_file_that_cannot_be_replaced_leaves_all_the_earlier_ones(tmp_path, monkeypatch):
    def replace(source, target):
        if target.name == "d.csv":
            raise PermissionError(13, "The file is being used by another process")
        return os.replace(source, target)

    write(tmp_path, "old", ["a.csv", "c.csv", "d.csv"])
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(ValueError, match=r"d\.csv cannot be replaced.*another process"):
        write(tmp_path, "new", ["a.csv", "b.csv", "d.csv"])
    assert contents(tmp_path) == dict.fromkeys(["a.csv", "c.csv", "d.csv"], "old")


def test_drafts_of_a_killed_command_are_not_taken_for_results(tmp_path):
    (tmp_path / ".widefit-results/new").mkdir(parents=True)
    (tmp_path / ".widefit-results/new/b.csv").write_text("stale")
    write(tmp_path, "new", ["a.csv"])
    assert contents(tmp_path) == {"a.csv": "new"}


def test_drafts_have_the_permissions_of_an_ordinary_folder(tmp_path):
    (tmp_path / "plain").mkdir()
    with staged(tmp_path, NAMES, False) as draft:
        assert len({stat.S_IMODE(place.stat().st_mode) for place in (draft, draft.parent, tmp_path / "plain")}) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_even_where_compiled_code_disguises_it(tmp_path, monkeypatch, capsys, number):
    def compiled():
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt as error:
            raise SystemError("CPUDispatcher returned a result with an exception set") from error

    monkeypatch.setattr(cli, "app", lambda *_, **__: write(tmp_path / "new/out", "half", meanwhile=compiled))
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    before = signal.signal(number, usual)
    status = cli.main([])
    assert signal.signal(number, before) == usual
    assert (status, list(tmp_path.iterdir())) == (128 + number, [])
    assert "interrupted" in capsys.readouterr().err
