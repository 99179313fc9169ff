"""MSMT-CSD of one scan, from files to files."""

from pathlib import Path

import numpy as np

from kqfold.data.files import Reading
from kqfold.data.read import DEFAULT_READING
from kqfold.data.scan import Scan
from kqfold.errors import InputError, about
from kqfold.outputs import RESPONSES
from kqfold.physics.csd import CSF, GM, msmt_csd
from kqfold.physics.responses import Backend, Responses, estimate_responses
from kqfold.preprocess.cohort_scan import Source, given_scan
from kqfold.preprocess.pipeline import load_scan
from kqfold.results import Fods
from kqfold.sphere import sh

_FEW_DIRECTIONS = 15  # the coefficients of a degree-4 series, the lowest that shows a crossing


def fod(
    files: Source,
    out: Path,
    reading: Reading = DEFAULT_READING,
    backend: Backend = "builtin",
    responses: Path | None = None,
) -> tuple[str, ...]:
    """Write a scan's tissue images, mask, responses and `fod.json` into `out`, all or none of them.

    Responses come from the scan unless a folder of them is given. Returns notes on what was dropped or assumed.
    """
    return deconvolve_scan(files, out, reading, backend, responses).notes


def deconvolve_scan(
    source: Source, out: Path | None, reading: Reading, backend: Backend, responses: Path | None
) -> Fods:
    """The result of `fod`, saved if there is an `out`."""
    files = given_scan(source)
    inputs = [*files.paths(), *response_files(responses)]
    folder = Fods.folder(out, inputs)
    given = Responses.read(responses) if responses else None
    checked = load_scan(files, reading)
    scan = checked.scan
    with about(files.dwi):
        used = (given or estimate_responses(scan, backend)).for_shells(scan.gradients.shells)
        tissues = msmt_csd(scan.signal, scan.gradients, used, backend)
    if not tissues[:, 0].any():
        raise InputError(f"{files.dwi}: no voxel shows white matter. Check the mask, the b-values and any --responses.")
    return Fods(
        checked=checked,
        notes=(*checked.notes, *_notes(scan, used, tissues)),
        inputs=inputs,
        settings={"reading": reading, "backend": backend, "responses": responses},
        entries={
            "Shells": scan.gradients.shells,
            "VolumesPerShell": scan.gradients.counts,
            "Voxels": len(tissues),
            "SphericalHarmonics": sh.convention(used.lmax),
        },
        tissues=tissues,
        responses=used,
    ).saved(folder)


def response_files(folder: Path | None) -> list[Path]:
    return [Path(folder, name) for name in RESPONSES] if folder else []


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
