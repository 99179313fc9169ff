"""From a full scan to an FOD study's examples: its slab, the responses, the target, and the short scans."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.images import write_voxels
from kqfold.data.masking import brain_mask
from kqfold.data.read import read_dense, read_header, read_mask
from kqfold.data.scan import Scan
from kqfold.errors import about
from kqfold.methods.fod.short import ShortScan, normalised_csd
from kqfold.physics.responses import Backend, Responses, estimate_responses, mean_responses
from kqfold.physics.sampling import Sampling, draw_sampling
from kqfold.physics.scheme import Scheme
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.preprocess.cohort_scan import MASK, CohortScan
from kqfold.provenance import sidecar_of, write_sidecar
from kqfold.sphere import sh
from kqfold.studies.fod.dataset import Slab, Target
from kqfold.studies.fod.region import Region, choose_slices, find_centre


def cut_slab(scan: CohortScan, region: Region, out: Path) -> None:
    """Cut the region's slices out of a full scan, and write them as a `Slab` into the folder `out`."""
    files, reading = scan.corrected()
    grid, gradients = read_header(files, reading)
    mask, _ = read_mask(scan.folder / MASK, grid)
    with about(scan.files.dwi):
        slab = slab_of(partial(read_dense, files, reading), mask, scan.files.mask is not None, grid, gradients, region)
    slab.write(out)


def slab_of(
    read: Callable[[tuple[slice, slice, slice]], np.ndarray],
    mask: np.ndarray,
    mask_is_given: bool,
    grid: Grid,
    gradients: Gradients,
    region: Region,
) -> Slab:
    """The region's slices of a scan, of which `read` gives any box as (X, Y, Z, volumes)."""
    centre = find_centre(region, mask, grid)
    kept, scored = choose_slices(region, centre[region.axis], grid.shape[region.axis])
    x, y, z = (slice(kept.start, kept.stop) if axis == region.axis else slice(None) for axis in range(3))
    dense = read((x, y, z))
    # From here on, voxel indices count from the slab's first slice.
    offset = np.eye(3, dtype=int)[region.axis] * kept.start
    affine = grid.affine.copy()
    affine[:3, 3] += affine[:3, :3] @ offset
    scored, centre = range(scored.start - kept.start, scored.stop - kept.start), tuple((centre - offset).tolist())
    grid = Grid.of(dense.shape, affine)
    return Slab(dense, mask[x, y, z], mask_is_given, grid, gradients, region.axis, scored, centre)


def scan_responses(scan: CohortScan, backend: Backend, out: Path) -> None:
    """Estimate a whole scan's tissue responses with this back end. The built-in ones come from quality control."""
    estimate_responses(scan.load().scan, backend).write(out)


def group_responses(folders: Sequence[Path], out: Path) -> None:
    """Average the training scans' responses, so that FOD amplitudes compare across subjects."""
    mean_responses([Responses.read(folder) for folder in folders]).write(out)
    write_sidecar(out / "responses.json", folders, {})


def fit_reference(
    slab_folder: Path, responses: Path, backend: Backend, patch_only: bool, out: Path, image: Path
) -> None:
    """Fit the ground truth of a slab: intensity-normalised MSMT-CSD of all its volumes.

    Args:
        slab_folder: What `cut_slab` wrote.
        responses: A folder of tissue responses.
        backend: Whose CSD to use.
        patch_only: Train and score on the central patch alone, and not on whole slices.
        out: The folder for the `Target`.
        image: A NIfTI file for the reference FODs, for viewing.
    """
    slab = Slab.read(slab_folder)
    scan = slab.scan
    tissues, _ = normalised_csd(scan, Responses.read(responses), backend)
    fa = np.nan_to_num(fractional_anisotropy(fit_tensors(scan.signal, scan.gradients))).clip(0, 1).astype(np.float32)
    scored = np.zeros_like(slab.mask)
    window = (slice(span.start, span.stop) for span in (slab.patch.rows, slab.patch.columns)) if patch_only else ()
    np.moveaxis(scored, slab.axis, 0)[slab.scored_slices.start : slab.scored_slices.stop, *window] = True
    Target(scan.unmask(tissues), scan.unmask(fa), scored & slab.mask, np.array(slab.centre)).write(out)
    write_voxels(image, tissues[:, : sh.COEFFICIENTS], slab.mask, slab.grid)
    settings = {"backend": backend, "normalised": True}
    write_sidecar(sidecar_of(image), [slab_folder, responses], settings, SphericalHarmonics=sh.convention())


def undersample(slab: Slab, scheme: Scheme, responses: Responses | None, backend: Backend = "builtin") -> ShortScan:
    """`acquire` with the sampling that a scheme draws."""
    return acquire(slab, draw_sampling(scheme, slab.gradients, slab.mask.shape, slab.axis), responses, backend)


def acquire(slab: Slab, sampling: Sampling, responses: Responses | None, backend: Backend = "builtin") -> ShortScan:
    """Simulate a short scan: keep the sampling's volumes and k-space samples, and zero-fill the rest of k-space.

    Nothing in the result depends on an unmeasured sample. So the mask is made afresh unless the user gave one, and so
    are the responses if they are None.
    """
    images = sampling.zero_filled(sampling.forward(slab.dense))
    gradients = slab.gradients.select(sampling.volumes)
    mask = slab.mask
    if not slab.mask_is_given:
        b0, weighted = (np.mean(images[..., flags], -1) for flags in (gradients.b0, ~gradients.b0))
        mask = brain_mask(b0, weighted, slab.grid.voxel_size)
    scan = Scan.of(images, mask, slab.grid, gradients)
    # dwi2response needs a whole brain, so a slab's own responses are always the built-in estimate.
    responses = responses.for_shells(gradients.shells) if responses else estimate_responses(scan)
    return ShortScan(scan, sampling, responses, images if sampling.k_rate < 1 else None, backend)


def write_short_scan(slab_folder: Path, scheme: Scheme, responses: Path | None, backend: Backend, out: Path) -> None:
    """`undersample`, from folders to a folder. The short scan is saved with its aliased FODs: its plain CSD."""
    shared = Responses.read(responses) if responses else None
    undersample(Slab.read(slab_folder), scheme, shared, backend).write(out)
