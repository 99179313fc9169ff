"""MRtrix3 as a back end. Neither command looks at where a voxel is, so they get a packed box of voxels."""

import re
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from kqfold import threads
from kqfold.data.gradients import Gradients
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.sphere import healpix

WHOLE_BRAIN = 4000  # voxels from which dhollander's default shares of each tissue leave enough


def dwi2fod(signal: np.ndarray, gradients: Gradients, responses: list[np.ndarray]) -> np.ndarray:
    """`dwi2fod msmt_csd` on (V, N) signal, given each tissue's (S, L) response; the tissues' coefficients in a row."""
    with tempfile.TemporaryDirectory(prefix="kqfold-") as name:
        folder = Path(name)
        # Here b only picks a response's row, so b-values far apart make MRtrix3 find exactly our shells.
        inputs = _write_inputs(folder, signal, gradients, 1000.0 * gradients.shell)
        x, y, z = healpix.hemisphere().T
        np.savetxt(folder / "directions.txt", np.c_[np.arctan2(y, x), np.arccos(z)])
        pairs = []
        for tissue, response in enumerate(responses):
            np.savetxt(folder / f"{tissue}.txt", response)
            pairs += [f"{tissue}.txt", f"{tissue}.nii"]
        run(["dwi2fod", "msmt_csd", *inputs, *pairs, "-directions", "directions.txt"], folder)
        images = [nib.Nifti1Image.from_filename(folder / output).get_fdata(dtype=np.float32) for output in pairs[1::2]]
        return np.hstack([image.reshape(np.prod(image.shape[:3]), -1)[: len(signal)] for image in images])


def dwi2response(scan: Scan, outputs: list[Path]) -> None:
    """`dwi2response dhollander`, writing the WM, GM and CSF files at the absolute paths `outputs`.

    The mask is eroded three times as by default, unless that would leave little of it, as of a slab.
    """
    inner = ndimage.binary_erosion(scan.mask, iterations=3)[scan.mask]
    signal = scan.signal[inner] if inner.sum() >= WHOLE_BRAIN else scan.signal
    widen = max(1, WHOLE_BRAIN / len(signal))
    shares = [
        f
        for tissue, share in (("sfwm", 0.5), ("gm", 2), ("csf", 10))
        for f in (f"-{tissue}", f"{min(share * widen, 50):g}")
    ]
    with tempfile.TemporaryDirectory(prefix="kqfold-") as name:
        inputs = _write_inputs(Path(name), signal, scan.gradients, scan.gradients.shells[scan.gradients.shell])
        run(
            ["dwi2response", "dhollander", inputs[0], *map(str, outputs), *inputs[1:], "-erode", "0", *shares],
            Path(name),
        )


def run(command: list[str], folder: Path) -> None:
    """Run an MRtrix3 command in `folder`, where its scratch files then go, on the threads that we may use."""
    options = ["-nthreads", str(threads.available()), "-config", "BZeroThreshold", "10"]
    try:
        done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise InputError(
            f"The mrtrix back end needs MRtrix3's {command[0]}, which is not on PATH. "
            "Install MRtrix3, or use the builtin back end."
        ) from None
    if done.returncode:
        lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", done.stderr).splitlines()
        errors = [line.rpartition("[ERROR]")[2].strip() for line in lines if "[ERROR]" in line] or lines[-3:]
        raise InputError(
            f"MRtrix3's {command[0]} failed with status {done.returncode}: {' '.join(errors)[:600]} "
            "Check the scan and its mask, or use the builtin back end."
        )


def _write_inputs(folder: Path, signal: np.ndarray, gradients: Gradients, bvals: np.ndarray) -> list[str]:
    """Write the voxels, their mask and the table; gives the arguments that name them, the image first."""
    # MRtrix3 drops a shell of under three volumes, and refuses fewer volumes than shells squared.
    # Repeating every volume alike avoids both, and changes no least-squares fit.
    shells, counts = np.unique(gradients.shell, return_counts=True)
    repeats = int(np.ceil(max(3 / counts[shells > 0].min(), len(shells) ** 2 / len(gradients))))
    np.savetxt(folder / "grad.b", np.tile(np.c_[gradients.directions, bvals], (repeats, 1)))
    side = max(2, int(np.ceil(len(signal) ** (1 / 3))))
    mask = np.zeros(side**3, np.uint8)
    mask[: len(signal)] = finite = np.isfinite(signal).all(axis=1)
    box = np.zeros((side**3, repeats, len(gradients)), np.float32)
    box[: len(signal)] = signal[:, None]
    box[np.flatnonzero(~finite)] = 0
    nib.Nifti1Image(box.reshape(side, side, side, -1), np.eye(4)).to_filename(folder / "dwi.nii")
    nib.Nifti1Image(mask.reshape(side, side, side), np.eye(4)).to_filename(folder / "mask.nii")
    return ["dwi.nii", "-grad", "grad.b", "-mask", "mask.nii"]
