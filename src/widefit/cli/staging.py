"""Write a set of result files together, or not at all."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def staged(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, its files among `names` are moved into `folder`.

    The destination is checked on entry, before any long work. Earlier files among `names` that the block did not write
    again are removed, so that two results never mix. Other files in `folder` are left alone.
    """
    for target in (folder / name for name in names):
        if target.is_symlink() or (target.exists() and not target.is_file()):
            raise ValueError(f"{target} exists and is not an ordinary file. Choose another --out.")
        if target.exists() and not overwrite:
            raise ValueError(f"{target} already exists. Choose another --out, or add --overwrite to replace it.")
    # On the destination's file system, a move is a rename.
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir():
        raise ValueError(f"{nearest} is a file, not a folder. Choose another --out.")
    with TemporaryDirectory(dir=nearest, prefix=".widefit-") as scratch:
        yield Path(scratch)
        # Ctrl-C interrupts only the main thread, and leaving the pool waits for the moves to end.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_move, Path(scratch), folder, names).result()


def _move(scratch: Path, folder: Path, names: Sequence[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (draft := scratch / name).exists():
            draft.replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
