"""FODs and maps of a short scan that has no ground truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from kqfold.data.files import Reading
from kqfold.data.read import DEFAULT_READING
from kqfold.data.scan import Scan
from kqfold.data.table import fixes_a_tensor
from kqfold.errors import InputError, about
from kqfold.methods.fod.base import Estimate
from kqfold.methods.fod.named import named_method
from kqfold.methods.fod.short import ShortScan
from kqfold.metrics.fod import white_matter
from kqfold.physics.csd import GM
from kqfold.physics.maps import peak_maps, tensor_maps, tissue_maps
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.physics.responses import Responses
from kqfold.physics.sampling import Sampling
from kqfold.physics.signal_model import signal_model
from kqfold.physics.tensors import STANDARD_B, USUAL_B, fit_tensors, tensor_volumes
from kqfold.physics.typical import typical_for
from kqfold.preprocess.cohort_scan import CohortScan, Source, checked_scan, given_scan
from kqfold.report.reconstruct import write_report
from kqfold.results import Fods
from kqfold.sphere import sh
from kqfold.stages.derivatives import derivatives_or_problem
from kqfold.stages.fod import response_files

ENDINGS = {
    "wm_fod.nii.gz": "label-WM_fod.nii.gz",
    "reconstruct.json": "label-WM_fod.json",
    "gm.nii.gz": "label-GM_density.nii.gz",
    "csf.nii.gz": "label-CSF_density.nii.gz",
    "confidence.nii.gz": "desc-confidence_map.nii.gz",
    **{f"{name}.nii.gz": f"model-tensor_param-{name}_dwimap.nii.gz" for name in ("fa", "md", "ad", "rd")},
    "colour_fa.nii.gz": "model-tensor_param-colourfa_dwimap.nii.gz",
    "fibre_density.nii.gz": "label-WM_density.nii.gz",
    "free_water.nii.gz": "desc-freewater_map.nii.gz",
    "peaks.nii.gz": "label-WM_peaks.nii.gz",
    "peak_probability.nii.gz": "desc-peakprobability_map.nii.gz",
    "report.html": "report.html",
    "mask.nii.gz": "desc-brain_mask.nii.gz",
    **{f"{tissue}_response.txt": f"label-{tissue.upper()}_response.txt" for tissue in ("wm", "gm", "csf")},
}
POOR_FIT = 0.1  # of white matter's b=0 signal: the residual at which confidence by fit alone is a half
USUAL_RESIDUAL = 2.5  # times white matter's median residual; noise alone seldom gives more
LEAST_SUPPORT = 0.25  # of a voxel with too few samples for a tensor, which its neighbours still say something of
CHUNK = 2048  # voxels; the residuals of a whole HCP brain would take a gigabyte


@dataclass(eq=False, kw_only=True, repr=False)
class Reconstruction(Fods):
    """`Fods` with a report, and with maps that are named as their files.

    They are `fa`, `md`, `ad`, `rd`, `colour_fa`, `fibre_density`, `free_water`, `peaks` and `confidence`, and
    `peak_probability` if the model gives it.
    """

    FILES = tuple(ENDINGS)
    SIDECAR = "reconstruct.json"

    write_report: Callable[[Path], None]

    def _write(self, folder: Path) -> None:
        super()._write(folder)
        self.write_report(folder / "report.html")


def reconstruct(
    files: Source,
    out: Path | str,
    reading: Reading = DEFAULT_READING,
    model: Path | str = "kqnet",
    responses: Path | Literal["typical"] | None = None,
    device: str = "cpu",
    normalise: bool | None = None,
) -> tuple[str, ...]:
    """Write FODs, maps and a report into `out`, all or none of them, and return notes for the user.

    `files` may be the image's path alone. `model` is a model folder, or the name of a method that needs none.
    Responses are those given (a folder, or `typical`), else the model's, else the scan's own. With the scan's
    own, densities keep its bias field, as those of `kqfold fod` do; otherwise they are normalised, so that they compare
    across scans.
    """
    return reconstruct_scan(files, out, reading, model, responses, device, normalise).notes


def reconstruct_scan(
    source: Source,
    out: Path | str | None,
    reading: Reading,
    model: Path | str,
    responses: Path | Literal["typical"] | None,
    device: str,
    normalise: bool | None,
) -> Reconstruction:
    """The result of `reconstruct`, saved if there is an `out`."""
    files = given_scan(source)
    method, trained_with = named_method(model, device)
    responses = responses or trained_with
    normalise = responses is not None if normalise is None else normalise
    stored = None if responses == "typical" else responses
    inputs = [*files.paths(), *response_files(stored)]
    output = Reconstruction.folder(out, inputs)
    given = Responses.read(stored) if stored else None
    checked = checked_scan(source, reading)
    scan = checked.scan
    axis = method.facts.get("trained_on", {}).get("axis", scan.grid.slice_axis)
    with about(files.dwi):
        used = given or method.own_responses(scan)
        used = typical_for(used) if responses == "typical" else used
        short = ShortScan(scan, Sampling.full(scan.mask.shape, len(scan.gradients), axis), used, lost=checked.lost)
        notes = (*checked.notes, *method.check(short))
        used = used.for_shells(scan.gradients.shells)
        estimate = method.estimate(short)
    if not (white := white_matter(estimate.tissues)).any():
        raise InputError(f"{files.dwi}: no voxel shows white matter. Check the mask, the b-values and any --responses.")

    residual, by_volume = _residuals(short, estimate)
    confidence = estimate.confidence
    if confidence is None:
        notes += (f"{method.label} does not estimate its error, so confidence only says how well it fits the signal.",)
        confidence = 1 / (1 + (residual / POOR_FIT) ** 2)
    confidence = confidence * _support(residual, white, checked.lost)
    summary = {
        "quality": checked.quality.verdict,
        "method": method.label,
        "volumes": str(scan.gradients),
        "wm_percent": round(100 * float(white.mean()), 1),
        "wm_confidence": round(float(np.median(confidence[white])), 3),
        "wm_residual_percent": round(100 * float(np.median(residual[white])), 2),
    }
    tissues = estimate.tissues if normalise else estimate.tissues * estimate.field[:, None]
    tensor_b, tensors, tensor_notes = _tensors(scan, estimate)
    notes += tensor_notes
    maps = {"confidence": confidence} | tissue_maps(tissues) | peak_maps(tissues[:, :GM], estimate.fibre_logits)
    maps |= {} if tensors is None else tensor_maps(tensors)
    checked = replace(checked, whole_volumes=tuple)  # the report needs none of them, so the reader's memory is freed
    report = partial(write_report, files.dwi.name, checked, short, estimate, maps, residual, by_volume, summary, notes)
    return Reconstruction(
        checked=checked,
        notes=notes,
        inputs=inputs,
        settings={"reading": reading, "model": model, "responses": responses, "normalise": normalise},
        entries={"SphericalHarmonics": sh.convention(), "TensorBValue": tensor_b, "Summary": summary},
        tissues=tissues,
        responses=used,
        maps=maps,
        write_report=report,
    ).saved(output)


def _tensors(scan: Scan, estimate: Estimate) -> tuple[float | None, np.ndarray | None, tuple[str, ...]]:
    """The b-value that the tensor maps stand for, their (V, 3, 3) tensors, and any note for the user.

    The tensors are the method's own, or else a weighted fit.
    """
    if not fixes_a_tensor(scan.gradients):
        return None, None, ("The directions don't fix a tensor, so there are no tensor maps.",)
    chosen, b = tensor_volumes(scan.gradients)
    lacking = "The scan has no shell from b={} to {}".format(*USUAL_B)
    if estimate.tensors is not None:
        note = f"{lacking}, so the tensor maps are estimates of those at b={STANDARD_B}."
        return b or STANDARD_B, estimate.tensors, () if b else (note,)
    used = scan.select(chosen)
    fitted_b = float(used.gradients.bvals[~used.gradients.b0].mean())
    note = f"{lacking}. The tensor maps are fitted at b={fitted_b:.0f}, and don't compare with the usual ones."
    return fitted_b, fit_tensors(used.signal, used.gradients), () if b else (note,)


def _support(residual: np.ndarray, white: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """(V,) from 0 to 1: what is left of confidence where samples were lost, or where the tissues don't explain them."""
    excess = (residual / (USUAL_RESIDUAL * np.median(residual[white]) + 1e-6)).clip(1)
    return np.asarray(np.maximum((1 - lost) ** 2, LEAST_SUPPORT) / excess, np.float32)


def _residuals(short: ShortScan, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """The RMS residual of each voxel (V,) and each volume (N,), over white matter's b=0 signal in the same place."""
    signal, (matrix, units) = short.scan.signal, signal_model(short.scan.gradients, short.responses)
    model, white = (matrix * units).T.astype("f4"), np.float32(units[0] * FULL_VOXEL)
    by_voxel, by_volume = np.empty(len(signal), "f4"), np.zeros(signal.shape[1])
    for start in range(0, len(signal), CHUNK):
        rows = slice(start, start + CHUNK)
        squares = ((signal[rows] / estimate.field[rows, None] - estimate.tissues[rows] @ model) / white) ** 2
        by_voxel[rows] = squares.mean(axis=1)
        by_volume += squares.sum(axis=0)
    return np.sqrt(by_voxel), np.sqrt(by_volume / len(signal))


def apply_fod(
    scan: CohortScan, model: Path | str, responses: Path | Literal["typical"] | None, device: str, sidecar: Path
) -> list[Path]:
    def write(folder: Path) -> None:
        reconstruct(scan, folder, scan.reading, model, responses, device, normalise=True)

    return derivatives_or_problem(scan, write, sidecar, ENDINGS)
