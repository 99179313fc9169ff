"""A command's output folder as BIDS-derivative files of one scan, or the reason why the scan was set aside."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from kqfold.errors import InputError
from kqfold.provenance import read_json, write_sidecar
from kqfold.stages.surveyed import SURVEY, Surveyed


def publish(scan: Surveyed, write: Callable[[Path], object], sidecar: Path, endings: Mapping[str, str]) -> list[Path]:
    """Rename each file that `write` puts in a folder to the scan's stem and its ending, and return them.

    `sidecar` is where one of `endings` goes. A file with no ending there keeps its name after the stem. If the scan is
    refused, there is only the sidecar, with the `Problem`.
    """
    stem = next(sidecar.name.removesuffix(ending) for ending in endings.values() if sidecar.name.endswith(ending))
    sidecar.parent.mkdir(parents=True, exist_ok=True)
    for ending in endings.values():
        sidecar.with_name(stem + ending).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=sidecar.parent) as scratch:
        if problem := read_json(scan.folder / SURVEY).get("Problem") or _refusal(scan, write, Path(scratch)):
            write_sidecar(sidecar, scan.files.paths(), {"reading": scan.reading}, Problem=problem)
            return [sidecar]
        files = sorted(Path(scratch).iterdir())
        return [file.replace(sidecar.with_name(stem + endings.get(file.name, file.name))) for file in files]


def _refusal(scan: Surveyed, write: Callable[[Path], object], folder: Path) -> str | None:
    """An error that names none of the scan's files is about the model or the machine, and stops the run."""
    try:
        write(folder)
    except InputError as error:
        if not any(str(path) in str(error) for path in (*scan.files.paths(), scan.folder)):
            raise
        return str(error)
    return None
