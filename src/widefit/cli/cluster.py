"""Where `widefit fit` runs its refits: on this machine's cores, or on the Dask cluster that --scheduler names."""

import asyncio
import copy
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from joblib import parallel_config

import widefit
from widefit.cli.messages import say
from widefit.cli.study import Study
from widefit.core.parallel import LARGEST_COPY, Scattered
from widefit.images.scans import Scans

# A scheduler that is up answers at once, but its workers may still be starting.
CONNECT_SECONDS = 3
WORKER_SECONDS = 30
# Starting worker processes takes a few seconds, which less work than this does not repay.
WORTH_PROCESSES_SECONDS = 15
# Scans go to a cluster in chunks of about this many bytes, large beside the cost of a task.
CHUNK_BYTES = 2**26


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at `address`, or None without one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise ValueError("--scheduler needs Dask. Install it with: pip install 'widefit[dask]'") from error
    try:
        asyncio.run(asyncio.wait_for(_greet(address), CONNECT_SECONDS))
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at --scheduler {address} ({str(error) or 'timed out'}). "
            "Give the address that `dask scheduler` printed, or leave the option out."
        ) from error
    with client:
        say("Cluster", f"{_count_workers(client, address)} workers at {address}")
        try:
            yield client
        except (CancelledError, KilledWorker) as error:
            raise ValueError(
                f"The cluster at --scheduler {address} lost its workers or its connection, and nothing was written. "
                "See the workers' logs, which may show that they ran out of memory, and run the command again."
            ) from error


def placed(study: Study, client: Any) -> Study:
    """The study, with its scans spread over the cluster if they are too large for each worker to hold a copy."""
    if client is None or not isinstance(study.X, Scans) or study.X.images.nbytes <= LARGEST_COPY:
        return study
    scans = copy.copy(study.X)
    scans.images = Scattered(client, scans.images, max(1, CHUNK_BYTES // scans.images[0].nbytes))
    return replace(study, X=scans)


def refitting(client: Any, seconds: float) -> AbstractContextManager[Any]:
    """The workers for refits that would take about `seconds` on one core. A model's own `n_jobs` overrides them."""
    if client is not None:
        return parallel_config(backend="dask")
    return parallel_config(n_jobs=-1 if seconds > WORTH_PROCESSES_SECONDS else 1)


async def _greet(address: str) -> None:
    """Dask's own timeout does not cover the handshake, so a client would wait for ever at a port that stays silent."""
    from distributed import Security
    from distributed.comm import connect

    connection = await connect(address, **Security().get_connection_args("client"))
    await connection.close()


def _count_workers(client: Any, address: str) -> int:
    """Refuses a cluster that could not give this machine's results."""
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        raise ValueError(f"--scheduler {address} has no workers. Start some with `dask worker {address}`.") from error
    # A lambda travels whole, so it also runs where widefit is absent.
    versions = client.run(lambda: import_module("widefit").__version__, on_error="return")
    if others := [worker for worker, version in versions.items() if version != widefit.__version__]:
        raise ValueError(f"The worker at {others[0]} lacks widefit {widefit.__version__}. Install it on every worker.")
    return len(versions)
