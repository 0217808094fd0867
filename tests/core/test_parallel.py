import io
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401 (it loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from widefit.core import progress
from widefit.core.parallel import Workers, one_thread, quiet


def overlap(context, inside=lambda: None):
    """Two threads enter in one order and leave in the same one, which is what nesting never does."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        with context():
            first_in.set()
            second_in.wait()
        first_out.set()

    def second():
        first_in.wait()
        with context():
            second_in.set()
            first_out.wait()
            return inside()

    with ThreadPoolExecutor(2) as pool:
        return [job.result() for job in (pool.submit(first), pool.submit(second))][1]


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_threads_leave_blas_as_it_was():
    script = f"import runpy, numpy; t = runpy.run_path({__file__!r}); before = t['blas_threads']()\n"
    script += "t['overlap'](t['one_thread']); assert t['blas_threads']() == before"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True)
    with threadpool_limits(2, "blas"), one_thread() as had:
        assert (had, blas_threads()) == (2, {1})


def test_quiet_holds_in_its_own_thread_and_leaves_no_filter():
    before = list(warnings.filters)
    overlap(quiet, lambda: warnings.warn("ignored", stacklevel=1))
    assert warnings.filters == before
    with quiet(), ThreadPoolExecutor(1) as pool:
        with pytest.raises(UserWarning):
            pool.submit(warnings.warn, "another thread's").result()
        with pytest.raises(RuntimeWarning):
            warnings.warn("another kind", RuntimeWarning, stacklevel=1)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "verbose", "shown"),
    [
        (Terminal, 0, False, True),
        (Terminal, 60, False, False),
        (io.StringIO, 0, False, False),
        (io.StringIO, 60, True, True),
    ],
)
def test_a_bar_appears_for_long_work_on_a_terminal(monkeypatch, stream, patience, verbose, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := stream())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    Workers(1, verbose).map(lambda _: Workers(1, verbose).map(time.sleep, [0.03], "Inner"), range(2), "Outer")
    assert ("Outer" in screen.getvalue()) == shown
    assert "Inner" not in screen.getvalue()
