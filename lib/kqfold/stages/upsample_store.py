"""Put one full scan of an upsample study on disk, ready for training or scoring."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kqfold.data.images import write_image
from kqfold.data.masking import brain_mask
from kqfold.data.read import read_header, read_scan, read_volumes
from kqfold.data.scan import Scan
from kqfold.errors import about
from kqfold.stages.surveyed import MASK, Surveyed
from kqfold.tasks.upsample.protocol import Sampling, find_shell
from kqfold.tasks.upsample.store import write_stored


def store_scan(scan: Surveyed, shells: Sequence[int], directions: int, patch2self: bool, out: Path) -> None:
    """Each of `shells` must have more than `directions` volumes."""
    files, reading = scan.corrected()
    grid, table = read_header(files, reading)
    with about(scan.files.dwi):
        for b in shells:
            find_shell(table, b, directions)
    masks = {}
    if not scan.files.mask:
        # The survey's mask has seen the volumes to be predicted. Every short scan of a shell holds its shortest.
        shortest = {b: Sampling("single-shell", b, 6).split(table)[0] for b in shells}
        needed = np.concatenate([*shortest.values()])
        kept = {index: image for index, image in enumerate(read_volumes(files, reading)) if index in needed}
        for b, measured in shortest.items():
            b0, *weighted = (kept[index] for index in measured)
            masks[b] = brain_mask(b0, np.mean(weighted, 0), grid.voxel_size)
        files = files.model_copy(update={"mask": out / MASK})
        write_image(out / MASK, np.any([*masks.values()], axis=0), grid)
    full = read_scan(files, reading, check_axes=False)
    write_stored(out, full, denoised(full) if patch2self else None, masks)


def denoised(scan: Scan) -> np.ndarray:
    """(V, N) by DIPY's Patch2Self (Fadnavis et al. 2020), which regresses each volume on the others."""
    from dipy.denoise.patch2self import patch2self

    voxels, volumes = scan.signal.shape
    # With no spatial patch the voxels' places don't matter, but DIPY mishandles an axis of length 1.
    image = np.resize(scan.signal, (voxels // 4 + 2, 2, 2, volumes))
    # Version 3 fits a random sketch of the voxels. Version 1 is exact, but in DIPY 1.12 it loses each volume's mean.
    np.random.seed(0)  # noqa: NPY002 (the sketch draws from the global generator)
    cleaned = patch2self(image, scan.gradients.bvals, version=3, shift_intensity=False, clip_negative_vals=True)
    return np.asarray(cleaned.reshape(-1, volumes)[:voxels], np.float32)
