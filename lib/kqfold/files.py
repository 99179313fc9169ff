"""Outputs that appear only when they are whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from kqfold.errors import InputError


def check_folder(out: Path) -> None:
    """Refuse an output folder that can't be made or written, before any work is done."""
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        cause = "can't be written to" if nearest.is_dir() else "is not a folder"
        raise InputError(f"Results can't go in {out}: {nearest} {cause}. Choose another output folder.")


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `folder` on success. Other files there are left alone."""
    folder = Path(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
    try:
        yield scratch
        for entry in sorted(scratch.rglob("*")):
            if entry.is_file():
                target = folder / entry.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                entry.replace(target)
    finally:
        shutil.rmtree(scratch)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same file name, that replaces `path` on success."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_folder(path.parent) as scratch:
        yield scratch / path.name


def write_text(path: Path, text: str) -> None:
    with whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_arrays(folder: Path, **arrays: np.ndarray) -> None:
    """One .npy file an array, so that a reader can take a patch without loading the rest."""
    with whole_folder(folder) as scratch:
        for name, array in arrays.items():
            np.save(scratch / name, np.ascontiguousarray(array), allow_pickle=False)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem: np.load(path, mmap_mode="r") for path in Path(folder).glob("*.npy")}
