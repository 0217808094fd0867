import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and peers' results that may lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real data sets in ../shared are absent")
    return folder


@pytest.fixture
def peer(request):
    """An R package's results with their X and Y. Those on simulated inputs are stored here; real data are not."""

    def read(name):
        folder = inputs = Path(__file__).parent / "envelope/reference"
        if not (folder / f"{name}.json").exists():
            inputs = request.getfixturevalue("shared") / "envelope"
            folder = inputs / "reference"
        record = json.loads((folder / f"{name}.json").read_text())
        table = pd.read_csv(inputs / record["input"])
        return record, table[record["x_columns"]].to_numpy(float), table[record["y_columns"]].to_numpy(float)

    return read
