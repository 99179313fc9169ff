"""Digests of the files that jobs read. A file is read again only when the file system says that it was touched."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from kqfold.files import sha256_of
from kqfold.provenance import read_json, write_json
from kqfold.workflow.folders import RECORDS, RESULTS, is_result

DIGESTS = RECORDS / "digests"
# The coarsest clock of a file system, FAT's. Within one tick a file could change again and keep its times.
TICK_NANOSECONDS = 2 * 10**9
# Models lie here, which users copy over and configs name.
_MODELS = (f"{RESULTS}/studies/", f"{RESULTS}/pretrained/")
_OTHER_HALF = {".hdr": ".img", ".img": ".hdr"}  # of an image that is stored as two files


def is_compared_by_content(path: str) -> bool:
    """True of users' files, and of models and responses anywhere. The run's other files go by their dates."""
    return not is_result(path) or ((path.startswith(_MODELS) or path.endswith("/responses")) and Path(path).is_dir())


def digest_of(inputs: Iterable[str]) -> str:
    """One digest of the names and contents of those of a job's inputs that are compared by content."""
    files = sorted({file for path in inputs if is_compared_by_content(path) for file in files_of(Path(path))})
    return hashlib.sha256(repr([(str(file), file_digest(file)) for file in files]).encode()).hexdigest()


def files_of(path: Path) -> list[Path]:
    """The files that a path stands for: a folder's own, less hidden ones, or both halves of an image."""
    if path.is_dir():
        return sorted(file for file in path.glob("[!.]*") if file.is_file())
    halves = [path.with_name(path.name.replace(*pair)) for pair in _OTHER_HALF.items() if pair[0] in path.suffixes]
    return [file for file in (path, *halves) if file.is_file()]


def file_digest(path: Path) -> str | None:
    """None for a file that can't be read: the job that needs it says so."""
    try:
        status = path.stat()
        # `mv` changes the inode behind a name, and no program can set the change time back.
        stamp = status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns
        is_settled = time.time_ns() - status.st_ctime_ns > TICK_NANOSECONDS
        return _remembered(path.absolute(), path, stamp) if is_settled else sha256_of(path)
    except OSError:
        return None


@cache
def _remembered(path: Path, name: Path, stamp: tuple[int, ...]) -> str:
    """Each file has an entry of its own, because jobs on many machines write them at once."""
    entry = DIGESTS / f"{hashlib.sha256(bytes(name)).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        known_stamp, digest = read_json(entry)
        if tuple(known_stamp) == stamp:
            return str(digest)
    digest = sha256_of(path)
    with suppress(OSError):  # a dry run of results that are not ours to write in
        write_json(entry, [stamp, digest])
    return digest
