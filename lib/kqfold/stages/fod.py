"""MSMT-CSD of one scan, from files to files."""

from pathlib import Path

import numpy as np

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import write_image, write_voxels
from kqfold.data.read import DEFAULT_READING
from kqfold.data.scan import Scan
from kqfold.errors import InputError, about
from kqfold.outputs import FOD_FILES, MASK, RESPONSES, OutputFolder
from kqfold.physics.csd import CSF, GM, msmt_csd
from kqfold.physics.responses import Backend, Responses, estimate_responses
from kqfold.preprocess.pipeline import load_scan
from kqfold.preprocess.storage import record
from kqfold.provenance import write_sidecar
from kqfold.sphere import sh

_FEW_DIRECTIONS = 15  # the coefficients of a degree-4 series, the lowest that shows a crossing


def fod(
    files: ScanFiles,
    out: Path,
    reading: Reading = DEFAULT_READING,
    backend: Backend = "builtin",
    responses: Path | None = None,
) -> tuple[str, ...]:
    """Write a scan's tissue images, mask, responses and `fod.json` into `out`, all or none of them.

    Responses come from the scan unless a folder of them is given. Returns notes on what was dropped or assumed.
    """
    folder = fod_folder(Path(out), files, responses, "fod.json")
    given = Responses.read(responses) if responses else None
    checked = load_scan(files, reading)
    scan = checked.scan
    with about(files.dwi):
        used = (given or estimate_responses(scan, backend)).for_shells(scan.gradients.shells)
        tissues = msmt_csd(scan.signal, scan.gradients, used, backend)
    if not tissues[:, 0].any():
        raise InputError(f"{files.dwi}: no voxel shows white matter. Check the mask, the b-values and any --responses.")
    notes = (*checked.notes, *_notes(scan, used, tissues))

    with folder.writing() as scratch:
        write_tissues(scratch, tissues, scan, used)
        write_sidecar(
            scratch / "fod.json",
            checked.sources,
            {"reading": reading, "backend": backend, "responses": responses},
            Shells=scan.gradients.shells,
            VolumesPerShell=scan.gradients.counts,
            Voxels=len(tissues),
            SphericalHarmonics=sh.convention(used.lmax),
            **record(checked) | {"Notes": notes},
        )
    return notes


def fod_folder(out: Path, files: ScanFiles, responses: Path | None, *more: str) -> OutputFolder:
    """For what `write_tissues` writes, and `more`. `responses` is the folder that they are read from, if any."""
    given = [Path(responses, name) for name in RESPONSES] if responses else []
    return OutputFolder(out, (*FOD_FILES, *more), [*files.found().paths(), *given])


def write_tissues(folder: Path, tissues: np.ndarray, scan: Scan, responses: Responses) -> None:
    """(V, 47) coefficients as wm_fod, gm and csf images, with the mask and responses."""
    for name, values in (("wm_fod", tissues[:, :GM]), ("gm", tissues[:, GM]), ("csf", tissues[:, CSF])):
        write_voxels(folder / f"{name}.nii.gz", values, scan.mask, scan.grid)
    write_image(folder / MASK, scan.mask, scan.grid)
    responses.write(folder)


def _notes(scan: Scan, responses: Responses, tissues: np.ndarray) -> list[str]:
    notes = []
    if len(scan.gradients.shells) == 2 or responses.gm is None:
        cause = "The scan has a single shell" if len(scan.gradients.shells) == 2 else "There is no GM response"
        notes.append(f"{cause}, so two tissues were fitted, white matter and CSF: gm.nii.gz is all zero.")
    if (directions := np.count_nonzero(~scan.gradients.b0)) < _FEW_DIRECTIONS:
        notes.append(f"Warning: {directions} directions are too few for CSD to resolve crossing fibres.")
    total = np.median(tissues[:, [0, GM, CSF]].sum(axis=1)) * np.sqrt(4 * np.pi)
    if not 1 / 3 < total < 3:
        notes.append(
            f"Warning: the tissues add up to {total:.3g} in a typical voxel, not about 1. "
            "The responses are on another intensity scale, or the mask is mostly outside the brain."
        )
    return notes
