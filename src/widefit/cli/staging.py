"""Write a set of result files together, or not at all."""

import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def staged(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, its files among `names` are moved into `folder`.

    The destination is checked on entry, before any long work, and is closed to other commands until the end. Earlier
    files among `names` that the block did not write again are removed, so that two results never mix. Other files in
    `folder` are left alone.
    """
    with _claimed(folder, names[0] if len(names) == 1 else "results") as scratch:
        for name in names:
            _check_target(folder / name, overwrite)
        yield scratch / "new"
        # Signals interrupt only the main thread, and leaving the pool waits for the moves to end.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_move, scratch, folder, names).result()


@contextmanager
def _claimed(folder: Path, key: str) -> Iterator[Path]:
    """A hidden folder with `new` and `old` in it, held under a lock that ends with the process, however that ends.

    It lies in `folder`, so a move is a rename. It is made plainly: on Windows, files from `tempfile.mkdtemp` stay
    closed to every other user.
    """
    absent = [place for place in (folder, *folder.parents) if not place.exists()]
    if not (nearest := absent[-1].parent if absent else folder).is_dir():
        raise ValueError(f"{nearest} is a file, not a folder. Choose another --out.")
    scratch = folder / f".widefit-{key}"
    with ExitStack() as undo:
        for place in reversed(absent):
            undo.callback(_remove_if_empty, place)
        scratch.mkdir(parents=True, exist_ok=True)
        lock = FileLock(scratch / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(
                f"Another widefit command is writing to {folder}. Wait, or choose another --out."
            ) from None
        undo.callback(shutil.rmtree, scratch, ignore_errors=True)
        undo.callback(lock.release)
        for part in ("new", "old"):
            shutil.rmtree(scratch / part, ignore_errors=True)  # What a killed command left.
            (scratch / part).mkdir()
            undo.callback(shutil.rmtree, scratch / part, ignore_errors=True)
        yield scratch


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _check_target(target: Path, overwrite: bool) -> None:
    if target.is_symlink() or (target.exists() and not target.is_file()):
        raise ValueError(f"{target} exists and is not an ordinary file. Choose another --out.")
    if target.exists() and not overwrite:
        raise ValueError(f"{target} already exists. Choose another --out, or add --overwrite to replace it.")
    if os.access(target, os.W_OK):
        try:
            target.open("r+b").close()
        except OSError as error:
            raise _held(target, error) from error


def _move(scratch: Path, folder: Path, names: Sequence[str]) -> None:
    """Replace each file, or put back those that were replaced already."""
    with ExitStack() as undo:
        for name in names:
            new, old, target = scratch / "new" / name, scratch / "old" / name, folder / name
            try:
                if existed := target.exists():
                    shutil.copy2(target, old)
                if new.exists():
                    new.replace(target)
                else:
                    target.unlink(missing_ok=True)
            except OSError as error:
                raise _held(target, error) from error
            if existed:
                undo.callback(old.replace, target)
            else:
                undo.callback(target.unlink, missing_ok=True)
        undo.pop_all()


def _held(target: Path, error: OSError) -> ValueError:
    return ValueError(
        f"{target} cannot be replaced ({error.strerror or error}), so the earlier results are left as they were. "
        "Close any program that has it open, or choose another --out."
    )
