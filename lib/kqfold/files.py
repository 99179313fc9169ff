"""Atomic writes: an output appears only when it is complete."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from kqfold.errors import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL = ".partial-"


@contextmanager
def explain_full_disk() -> Iterator[None]:
    """Around a whole command or job. Any deeper, the error could be taken for a fault of the scan in hand."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        place = str(error.filename or "the output or cache folder").partition(_PARTIAL)[0]
        raise InputError(
            f"There is no room to write in {place}: {error.strerror}. Free some space, or write to another disk, and "
            "run again. Finished results are kept."
        ) from None


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))


def is_writable(folder: Path) -> bool:
    """Whether a folder can be written in, or else made."""
    return (nearest := _nearest(folder)).is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def check_folder(out: Path) -> None:
    """Refuse an output folder that can't be made or written, before any work is done."""
    if not is_writable(out):
        nearest = _nearest(out)
        cause = "can't be written to" if nearest.is_dir() else "is not a folder"
        raise InputError(f"Results can't go in {out}: {nearest} {cause}. Choose another output folder.")


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `folder` on success. Other files there are left alone."""
    folder = Path(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=folder))
    try:
        yield scratch
        for entry in sorted(scratch.rglob("*")):
            if entry.is_file():
                target = folder / entry.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                entry.replace(target)
    except OSError as error:
        if error.errno in _NO_ROOM:
            error.filename = error.filename or str(scratch)  # a failed write names no file
        raise
    finally:
        shutil.rmtree(scratch)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same file name, that replaces `path` on success."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_folder(path.parent) as scratch:
        yield scratch / path.name


def sha256_of(path: Path) -> str:
    """The digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_array(path: Path, array: np.ndarray) -> None:
    """Write a .npy file atomically."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        # Given a real file, numpy writes to it directly, and its error for a full disk has no errno.
        np.save(SimpleNamespace(write=file.write), np.ascontiguousarray(array), allow_pickle=False)


def write_arrays(folder: Path, **arrays: np.ndarray) -> None:
    """One .npy file an array, so that a reader can take a patch without loading the rest."""
    with atomic_folder(folder) as scratch:
        for name, array in arrays.items():
            write_array(scratch / f"{name}.npy", array)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Memory-map each array that `write_arrays` wrote, by name."""
    return {path.stem: np.load(path, mmap_mode="r") for path in Path(folder).glob("*.npy")}
