"""A command's output folder as BIDS-derivative files of one scan, or the reason why the scan was set aside."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from kqfold.errors import InputError
from kqfold.preprocess.cohort_scan import QC_SIDECAR, CohortScan
from kqfold.provenance import read_json, write_sidecar


def as_derivatives(write: Callable[[Path], object], main: Path, endings: Mapping[str, str]) -> list[Path]:
    """Rename each file that `write` puts in a folder to the scan's stem and its ending, and return them.

    `main` is where one of `endings` goes. A file with no ending there keeps its name after the stem.
    """
    stem = next(main.name.removesuffix(ending) for ending in endings.values() if main.name.endswith(ending))
    main.parent.mkdir(parents=True, exist_ok=True)
    for ending in endings.values():
        main.with_name(stem + ending).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=main.parent) as scratch:
        write(Path(scratch))
        files = sorted(Path(scratch).glob("[!.]*"))
        return [file.replace(main.with_name(stem + endings.get(file.name, file.name))) for file in files]


def derivatives_or_problem(
    scan: CohortScan, write: Callable[[Path], object], sidecar: Path, endings: Mapping[str, str]
) -> list[Path]:
    """`as_derivatives` for a model's results. If the scan is refused, there is only the sidecar, with the `Problem`."""
    problem = read_json(scan.folder / QC_SIDECAR).get("Problem")
    try:
        if not problem:
            return as_derivatives(write, sidecar, endings)
    except InputError as error:
        problem = str(error)
        if not any(str(path) in problem for path in (*scan.files.paths(), scan.folder)):
            raise  # it is about the model or the machine, and so stops the run
    write_sidecar(sidecar, scan.files.paths(), {"reading": scan.reading}, Problem=problem)
    return [sidecar]
