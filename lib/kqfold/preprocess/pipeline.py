"""The one way in for a scan: read it, check it, mend what can be mended, and give a verdict."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from kqfold.data.arrays import ScanArrays
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import BLOCK, stack_last
from kqfold.data.read import (
    DEFAULT_READING,
    MeanImages,
    ScanReader,
    cut_to,
    gather,
    made_mask_note,
    without_bad_voxels,
)
from kqfold.data.scan import Scan
from kqfold.errors import InputError, about
from kqfold.preprocess import summary
from kqfold.preprocess.directions import check_directions
from kqfold.preprocess.findings import Finding, Quality
from kqfold.preprocess.inspection import Inspection, inspect
from kqfold.preprocess.intensity import unlike_b0s

# Always in this order: denoising needs noise that nothing has smoothed, and Gibbs removal the acquired grid.
STEPS = ("denoise", "gibbs", "motion")
Volumes = Callable[[], Iterable[np.ndarray]]

_MASK_MAY_MOVE_MM = 9.0  # between the mask of the uncorrected volumes and that of the corrected ones


@dataclass(frozen=True, eq=False)
class CheckedScan:
    scan: Scan
    quality: Quality
    sources: list[Path]
    numbers: np.ndarray  # (N,) which of the file's volumes the scan's are
    lost: np.ndarray  # (V,) the share of each voxel's samples that were not measured; 1 if too few were for a tensor
    is_changed: bool  # whether the volumes or their table differ from what `read_scan` gives
    whole_volumes: Volumes  # the scan's, beyond the mask too
    head_poses: np.ndarray | None = None  # (N, 4, 4) world transforms from the result's pose to each volume's

    @property
    def notes(self) -> tuple[str, ...]:
        """All that the user should be told."""
        return (*self.quality.lines, *self.scan.notes)


def load_scan(
    files: ScanFiles | ScanArrays, reading: Reading = DEFAULT_READING, steps: Collection[str] = ()
) -> CheckedScan:
    """Read a scan through the quality step. `steps` may add denoising and Gibbs removal, before any resampling."""
    if unknown := sorted(set(steps) - set(STEPS)):
        raise InputError(f"{unknown[0]!r} is not a preprocessing step. Choose from {', '.join(STEPS)}.")
    filters = [step for step in steps if step != "motion"]  # motion is always looked for
    reader = ScanReader(files, reading)
    with about(files.dwi):
        found = inspect(reader, reading.realign)
        keep, motion, outliers = found.table.keep, found.motion, found.correction.outliers
        measures = summary.measures(found.scan, motion, outliers)
        brain, scan, lost, volumes = _corrected(reader, found, filters if reading.correct else [])
    table_findings, notes = check_directions(brain, reader.listing, reading, is_registered=motion is not None)
    findings = (
        *found.findings,
        *summary.motion_findings(motion, reading.realign),
        *summary.outlier_findings(outliers, keep, reader.grid),
        *unlike_b0s(brain, found.samples, keep),
        *table_findings,
        *summary.loss_findings(lost, found.dropped.sum() / (keep | found.dropped).sum(), measures["snr"]),
    )
    notes += ["Unchecked: the scan has too few neighbouring voxels to show head motion or eddy currents."] * (
        motion is None
    )
    checked = CheckedScan(
        replace(scan, notes=(*scan.notes, *notes)),
        Quality(findings, dict(measures), summary.by_volume(motion, outliers, keep, reader.grid)),
        reader.files.paths(),
        np.flatnonzero(keep),
        lost,
        bool(filters) or any(finding.mend for finding in findings),
        volumes,
        motion.head if motion and motion.resampled.any() else None,
    )
    return checked if reading.correct else _uncorrected(reader, checked, filters, notes)


def _corrected(
    reader: ScanReader, found: Inspection, filters: Collection[str]
) -> tuple[Scan, Scan, np.ndarray, Volumes]:
    """The corrected brain, the part that the user wants, that part's `CheckedScan.lost`, and the whole volumes."""
    correction, keep, grid, scan = found.correction, found.table.keep, reader.grid, found.scan
    acquired = _filtered(lambda: correction.filled(reader.volumes(keep)), scan, filters)
    mask = found.mask
    if filters or not correction.is_none:
        gradients = found.motion.turned(scan.gradients) if found.motion else scan.gradients
        reach = 0 if found.is_given else _MASK_MAY_MOVE_MM
        region, means = ndimage.maximum_filter(scan.mask, 1 + 2 * (reach // grid.voxel_size).astype(int)), MeanImages()
        moved = map(means.add, correction.moved(acquired()), gradients.b0)
        signal = stack_last((volume[region] for volume in moved), len(gradients))
        scan, mask = Scan(signal, region, grid, gradients, scan.notes), mask if found.is_given else means.mask(grid)
    scan = cut_to(scan, (mask if found.part is None else mask | found.part)[scan.mask])
    if not reader.files.mask:
        scan = replace(scan, notes=(*scan.notes, made_mask_note(scan.mask)))
    lost = correction.predict_lost(scan)
    scan.signal[(reader.non_finite(keep) & scan.unmask(lost == 0))[scan.mask]] = (
        np.nan
    )  # too few to have been predicted
    lost_image, part = scan.unmask(lost), None if found.part is None else scan.within(found.part)
    brain = without_bad_voxels(scan, keep)
    scan = brain if part is None else without_bad_voxels(part, keep)

    def volumes() -> Iterator[np.ndarray]:
        rows = np.flatnonzero(lost_image[brain.mask])
        voxels = tuple(np.argwhere(brain.mask)[rows].T)
        for index, volume in enumerate(correction.moved(acquired())):
            volume[voxels] = brain.signal[rows, index]
            yield volume

    return brain, scan, lost_image[scan.mask], volumes


def _uncorrected(reader: ScanReader, checked: CheckedScan, filters: Collection[str], notes: list[str]) -> CheckedScan:
    """The scan as the file has it, with what the corrected one showed."""
    try:
        table = reader.listing.table()
        scan = reader.scan(table)
    except InputError:
        faults = " ".join(finding.fault for finding in checked.quality.findings)
        raise InputError(
            f"{reader.files.dwi} can't be used as it is. {faults} Leave out --no-correct (in a config, correct: false)."
        ) from None
    with about(reader.files.dwi):
        volumes = _filtered(lambda: reader.volumes(table.keep), scan, filters)
    signal = gather(volumes(), len(scan.gradients), scan.mask, scan.grid) if filters else scan.signal
    findings = (
        Finding(f"{each.fault} Not corrected, as asked.") if each.mend else each for each in checked.quality.findings
    )
    return CheckedScan(
        replace(scan, signal=signal, notes=(*scan.notes, *notes)),
        replace(checked.quality, findings=tuple(findings)),
        checked.sources,
        np.flatnonzero(table.keep),
        checked.scan.unmask(checked.lost)[scan.mask],
        bool(filters),
        volumes,
    )


def _filtered(volumes: Volumes, scan: Scan, filters: Collection[str]) -> Volumes:
    """The volumes after any denoising and Gibbs removal, for which they are all held at once."""
    if not filters:
        return volumes
    from kqfold.preprocess.denoise import denoise
    from kqfold.preprocess.gibbs import remove_gibbs

    dense = stack_last(volumes(), len(scan.gradients))
    for name, step in (("denoise", denoise), ("gibbs", remove_gibbs)):
        if name in filters:
            step(dense, scan.mask, scan.grid)
    blocks = range(0, dense.shape[3], BLOCK)
    return lambda: (
        volume for first in blocks for volume in np.moveaxis(dense[..., first : first + BLOCK], 3, 0).copy()
    )
