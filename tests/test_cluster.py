"""Tables and scans outside memory, and refits on a cluster of two worker processes on loopback."""

import json
import os
import socket
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal

import widefit
from widefit import EnvelopePLSRegressor, Scans, TensorGEERegressor
from widefit.cli import cluster as cli_cluster
from widefit.cli import main
from widefit.core.parallel import Scattered, Workers
from widefit.envelope import tall
from widefit.images.blocks import Blocks
from widefit.tensor.solver.jacobian import jacobian

distributed = pytest.importorskip("distributed")

da = pytest.importorskip("dask.array")


@pytest.fixture(scope="module")
def client():
    # The scheduler serves HTTP even without a dashboard. Any free port lets parallel test workers each have their own.
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as connection:
        yield connection


def table(n=5000, p=8, kind="plain"):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p)) * np.linspace(3, 1, p)
    Y = X[:, :2] @ rng.normal(size=(2, 2)) + rng.normal(size=(n, 2))
    if kind == "offset":
        X += 1e7
        X[:, 4] = 0.1
    if kind == "collinear":
        X[:, 5] = X[:, 0] + 1e-5 * X[:, 5]
        X[:, 6] = X[:, 1] - X[:, 2] + 100
    return X, Y


def study(subjects=40, side=6):
    rng = np.random.default_rng(2)
    images = rng.normal(size=(2 * subjects, side, side)) + 50
    y = images[:, 1:3, 2:4].sum(axis=(1, 2)) + rng.normal(size=2 * subjects)
    return images, np.repeat(np.arange(subjects), 2), y


def tensor_model():
    return TensorGEERegressor(rank=1, alpha=0, correlation="exchangeable")


def assert_same_envelope(found, expected):
    assert (found.route_, found.n_components_) == (expected.route_, expected.n_components_)
    assert found.n_samples_ == expected.n_samples_
    assert_array_equal(found.support_, expected.support_)
    for name in ("coef_", "intercept_", "importance_", "x_mean_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, atol=1e-6, err_msg=name)


@pytest.fixture
def no_gathering(monkeypatch):
    monkeypatch.setattr(tall, "LARGEST_GATHERED", 1000)


@pytest.mark.parametrize("kind", ["plain", "offset", "collinear"])
@pytest.mark.parametrize("settings", [{}, {"n_components": 2, "alpha": 0, "scale": True}])
def test_a_dask_table_gives_the_fit_in_memory(client, no_gathering, kind, settings):
    X, Y = table(kind=kind)
    chunked = da.from_array(X, chunks=((3, 0, 1997, *[375] * 8), 5))
    found, expected = (EnvelopePLSRegressor(**settings).fit(rows, Y) for rows in (chunked, X))
    assert_same_envelope(found, expected)
    assert_allclose(found.predict(chunked), expected.predict(X), atol=1e-6)
    assert found.distances(X)["outside"].mean() < 0.03


@pytest.mark.parametrize("store", ["memmap", "zarr"])
def test_a_table_on_disk_gives_the_fit_in_memory(tmp_path, monkeypatch, no_gathering, store):
    monkeypatch.setattr("widefit.core.blocks.BLOCK_VALUES", 4000)
    X, Y = table(kind="collinear")
    if store == "zarr":
        stored = pytest.importorskip("zarr").array(X, store=str(tmp_path / "X.zarr"), chunks=(700, 8))
    else:
        np.save(tmp_path / "X.npy", X)
        stored = np.load(tmp_path / "X.npy", mmap_mode="r")
    found = EnvelopePLSRegressor().fit(stored, Y[:, 0])
    assert_same_envelope(found, EnvelopePLSRegressor().fit(X, Y[:, 0]))
    assert_allclose(found.predict(stored), found.predict(X), atol=1e-9)


def test_folds_gather_a_small_table_and_refuse_a_large_one(client, monkeypatch):
    X, Y = table()
    model = partial(EnvelopePLSRegressor, alpha=0, criterion="cv")
    assert_same_envelope(model().fit(da.from_array(X, chunks=1000), Y), model().fit(X, Y))
    monkeypatch.setattr(tall, "LARGEST_GATHERED", 1000)
    with pytest.raises(ValueError, match="criterion='bic'"):
        model().fit(da.from_array(X, chunks=1000), Y)


def test_a_gap_is_located_in_its_chunk(client):
    X, Y = table()
    X[3007, 2] = np.nan
    with pytest.raises(ValueError, match=r"starts at row 3000.*row 7, column 2"):
        EnvelopePLSRegressor().fit(da.from_array(X, chunks=1000), Y)


def test_dask_scans_give_the_fit_in_memory_and_their_folds_do_not_deadlock(client):
    images, subjects, y = study()
    here, there = Scans(images, subjects), Scans(da.from_array(images, chunks=(40, -1, -1)).persist(), subjects)
    assert_allclose(tensor_model().fit(there, y).coef_, tensor_model().fit(here, y).coef_, atol=1e-6)
    with parallel_config(backend="dask"):
        found = Workers(reads=there.images).map(
            lambda row: (os.getpid(), float(there.images[row].sum())), [0, 50], "", "processes"
        )
    assert [pid for pid, _ in found] == [os.getpid()] * 2
    assert_allclose([total for _, total in found], images[[0, 50]].sum(axis=(1, 2)))


def test_a_pass_brings_back_the_jacobian_and_not_the_images(client, monkeypatch):
    received, gather = [], client.gather

    def counted(*arguments, **options):
        results = gather(*arguments, **options)
        received.append(len(distributed.protocol.pickle.dumps(results)))
        return results

    monkeypatch.setattr(client, "gather", counted)
    for rows, side in [(40, 8), (40, 32), (160, 32)]:
        images = da.random.default_rng(0).normal(size=(rows, side, side, side), chunks=(20, -1, -1, -1))
        received.clear()
        found = jacobian(Blocks(images, np.arange(rows)), [np.ones((1, side))] * 3)
        assert found.shape == (rows, 3 * side)
        assert found.nbytes <= sum(received) < found.nbytes + 100 * rows


@pytest.mark.parametrize("prefer", ["threads", "processes"])
def test_work_goes_to_the_cluster_with_its_data_sent_once(client, prefer):
    sent = []

    class Counted:
        def __init__(self, values):
            self.values = values

        def __reduce__(self):
            sent.append(1)
            return np.array, (self.values,)

    data = Counted(np.arange(10_000.0))
    with parallel_config(backend="dask"):
        found = Workers().map(lambda at: (os.getpid(), data[at]), range(30), "", prefer)
    assert {pid for pid, _ in found} <= set(client.run(os.getpid).values())
    assert [value for _, value in found] == list(range(30))
    assert len(sent) <= 2


def test_a_bootstrap_and_a_validation_on_the_cluster_equal_those_on_one_core(client):
    X, Y = table(n=80)
    model = EnvelopePLSRegressor(2, 0).fit(X, Y)

    def run():
        return model.inference(X, Y, "bootstrap", n_boot=8).std_error, widefit.validate(model, X, Y, cv=3).scores

    errors, scores = run()
    with parallel_config(backend="dask"), distributed.get_task_stream() as stream:
        found = run()
    assert stream.data
    assert_allclose(found[0], errors, atol=1e-9)
    assert_allclose(found[1], scores, atol=1e-9)


def assert_same_files(client, folder, arguments):
    here, there = folder / "here", folder / "there"
    assert main([*arguments, "--n-jobs", "1", "--out", str(here)]) == 0
    assert main([*arguments, "--scheduler", client.scheduler.address, "--out", str(there)]) == 0
    assert sorted(os.listdir(here)) == sorted(os.listdir(there))
    assert list(here.glob("*.csv"))
    for path in here.glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(there / path.name), atol=1e-6)
    summaries = [json.loads((out / "summary.json").read_text()) for out in (here, there)]
    assert summaries[0]["warnings"] == summaries[1]["warnings"]


def test_the_envelope_command_writes_the_same_files_with_a_scheduler(client, tmp_path):
    X, Y = table(n=60)
    pd.DataFrame(X).add_prefix("x").assign(y=Y[:, 0]).to_csv(tmp_path / "t.csv", index=False)
    arguments = ["fit", "envelope", str(tmp_path / "t.csv"), "--response", "y", "--alpha", "0"]
    assert_same_files(client, tmp_path, arguments)


@pytest.mark.parametrize("spread", [False, True])
def test_the_tensor_command_writes_the_same_files_with_a_scheduler(client, tmp_path, monkeypatch, spread):
    images, subjects, y = study()
    names = [f"{row}.npy" for row in range(len(y))]
    for name, image in zip(names, images, strict=True):
        np.save(tmp_path / name, image)
    pd.DataFrame({"s": subjects, "scan": names, "y": y}).to_csv(tmp_path / "t.csv", index=False)
    arguments = ["fit", "tensor", str(tmp_path / "t.csv"), "--response", "y", "--subject", "s", "--image", "scan"]
    arguments += ["--rank", "1", "--alpha", "0", "--correlation", "exchangeable"]
    if spread:
        monkeypatch.setattr(cli_cluster, "LARGEST_COPY", 0)
        monkeypatch.setattr(cli_cluster, "CHUNK_BYTES", images.nbytes // 2)
        arguments.append("--no-validate")
    assert_same_files(client, tmp_path, arguments)


def test_a_silent_scheduler_and_a_missing_extra_are_errors(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli_cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        silent.listen()
        arguments = ["fit", "envelope", "t.csv", "--response", "y", "--out", str(tmp_path / "out")]
        arguments += ["--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}"]
        assert main(arguments) == 2
        assert "No Dask scheduler answers" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert main(arguments) == 2
        assert "widefit[dask]" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("during_a_pass", [False, True])
def test_scattered_scans_are_sent_again_when_their_worker_stops(client, tmp_path, during_a_pass):
    images, stopped = study()[0], tmp_path / "stopped"

    def sums(data, rows, _):
        if not stopped.exists():
            stopped.touch()
            os._exit(0)
        return data[rows].sum(axis=1, keepdims=True), np.zeros(0)

    client.wait_for_workers(2)
    source = Scattered(client, images, 20)
    first = source.chunks_on_workers()[0]
    if not during_a_pass:
        stopped.touch()
        client.restart_workers(list(client.who_has([first])[first.key]))
    assert_allclose(Blocks(source, np.arange(80)).map(sums)[0][:, 0], images.sum(axis=(1, 2)))
    assert stopped.exists()


@pytest.mark.parametrize("method", ["envelope", "tensor"])
def test_the_fit_survives_a_worker_that_stops_midway(client, tmp_path, method):
    """The worker that first reads the last chunk ends there, with what it holds. Its nanny then starts another."""
    stopped = tmp_path / "stopped"

    def fragile(chunk, block_info=None):
        if block_info[0]["chunk-location"][0] == 3 and not stopped.exists():
            stopped.touch()
            os._exit(0)
        return chunk

    def chunked(values):
        return da.from_array(values, chunks={0: len(values) // 4}).map_blocks(fragile, meta=values[:0])

    client.wait_for_workers(2)
    if method == "envelope":
        X, Y = table()
        assert_same_envelope(EnvelopePLSRegressor().fit(chunked(X), Y), EnvelopePLSRegressor().fit(X, Y))
    else:
        images, subjects, y = study()
        found, expected = (tensor_model().fit(Scans(source, subjects), y) for source in (chunked(images), images))
        assert_allclose(found.coef_, expected.coef_, atol=1e-6)
    assert stopped.exists()
