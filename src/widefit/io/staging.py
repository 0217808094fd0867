"""Write a set of result files together, or not at all."""

from collections.abc import Iterator, Sequence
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
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            if (draft := Path(scratch, name)).exists():
                draft.replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
