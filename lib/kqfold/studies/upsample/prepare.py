"""Store each full scan of an upsample study for training and scoring, and what only some methods need of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kqfold.data.images import write_image
from kqfold.data.masking import brain_mask
from kqfold.data.read import read_header, read_scan, read_volumes
from kqfold.data.scan import Scan
from kqfold.data.structural import StructuralFiles
from kqfold.errors import about
from kqfold.files import write_arrays
from kqfold.methods.registry import Extra
from kqfold.methods.upsample.features import FEATURES
from kqfold.physics.csd import msmt_csd
from kqfold.physics.noddi import fit_noddi
from kqfold.preprocess.cohort_scan import MASK, CohortScan
from kqfold.sphere import sh
from kqfold.studies.upsample.dataset import StoredScan, write_stored
from kqfold.studies.upsample.protocol import MIN_DIRECTIONS, DirectionSubset, find_shell
from kqfold.studies.upsample.scores import full_responses


def store_scan(scan: CohortScan, shells: Sequence[int], directions: int, patch2self: bool, out: Path) -> None:
    """Write a full scan as a `StoredScan` into `out`.

    Each of the input `shells` (s/mm^2) must have more than `directions` volumes. With `patch2self`, the ground truth is
    denoised.
    """
    files, reading = scan.corrected()
    grid, table = read_header(files, reading)
    with about(scan.files.dwi):
        for b in shells:
            find_shell(table, b, directions)
    masks = {}
    if not scan.files.mask:
        # Quality control's mask has seen the volumes to be predicted. Every short scan of a shell holds its shortest.
        shortest = {b: DirectionSubset("single-shell", b, MIN_DIRECTIONS).split(table)[0] for b in shells}
        needed = np.concatenate([*shortest.values()])
        kept = {index: image for index, image in enumerate(read_volumes(files, reading)) if index in needed}
        for b, measured in shortest.items():
            b0, *weighted = (kept[index] for index in measured)
            masks[b] = brain_mask(b0, np.mean(weighted, 0), grid.voxel_size)
        files = files.model_copy(update={"mask": out / MASK})
        write_image(out / MASK, np.any([*masks.values()], axis=0), grid)
    full = read_scan(files, reading, check_axes=False)
    write_stored(out, full, patch2self_denoised(full) if patch2self else None, masks)


def patch2self_denoised(scan: Scan) -> np.ndarray:
    """(V, N) by DIPY's Patch2Self (Fadnavis et al. 2020), which regresses each volume on the others."""
    from dipy.denoise.patch2self import patch2self

    voxels, volumes = scan.signal.shape
    # With no spatial patch the voxels' places don't matter, but DIPY mishandles an axis of length 1.
    image = np.resize(scan.signal, (voxels // 4 + 2, 2, 2, volumes))
    # Version 3 fits a random sketch of the voxels. Version 1 is exact, but in DIPY 1.12 it loses each volume's mean.
    np.random.seed(0)  # noqa: NPY002 (the sketch draws from the global generator)
    cleaned = patch2self(image, scan.gradients.bvals, version=3, shift_intensity=False, clip_negative_vals=True)
    return np.asarray(cleaned.reshape(-1, volumes)[:voxels], np.float32)


def store_extra(
    stored: Path, kind: Extra, structural: StructuralFiles | None, samplings: Sequence[DirectionSubset], out: Path
) -> None:
    """Store what only some methods need of a scan. It lies apart, so that adding such a method retrains no other.

    For the `kind` structural that is `structural` (V, 2), the T1 and T2 images. For FODs or NODDI it is `features`
    (samplings, V, C) of the short scans, and `fitted` (V, C), the fit to the full scan.
    """
    source = StoredScan.read(stored)
    scan = source.scan()
    if structural:
        from kqfold.studies.upsample.structural import read_structural

        write_arrays(out, structural=read_structural(structural, scan.mask, scan.grid))
        return
    full = replace(scan, signal=source.truth())
    with about(stored):
        features = np.stack([FEATURES[kind](scan.select(each.split(scan.gradients)[0])) for each in samplings])
        if kind == "noddi":
            fitted = fit_noddi(full.signal, full.gradients)
        else:
            fitted = msmt_csd(full.signal, full.gradients, full_responses(full))[:, : sh.COEFFICIENTS]
    write_arrays(out, features=features, fitted=fitted)
