"""Looking at a scan as it was acquired: what its volumes are, how they moved, and which samples are lost."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.data.read import MeanImages, ScanReader, cut_to, gather, in_file
from kqfold.data.scan import Scan
from kqfold.data.table import Table, name_volumes
from kqfold.errors import InputError
from kqfold.preprocess.coarse import CoarseGrid
from kqfold.preprocess.content import Samples, check_remaining_b0, identify_volumes
from kqfold.preprocess.correction import Correction
from kqfold.preprocess.findings import Finding
from kqfold.preprocess.intensity import estimate_gains
from kqfold.preprocess.masks import brain_within, is_partial, with_gaps_closed
from kqfold.preprocess.motion import Motion, estimate_motion
from kqfold.preprocess.outliers import Outliers, find_outliers

LOST_VOLUME = 0.7  # of its voxels: a volume that has lost more is dropped whole
_FILL_BEFORE_REGISTRATION = 0.04  # and from here, its gaps are filled before its pose is estimated
_GROSS_LOSS = 0.4  # of a slice's signal
_WIDE_GAP = 0.8  # where this share of the voxels around is lost, what fills the gap says nothing of the pose


@dataclass(frozen=True, eq=False)
class Inspection:
    scan: Scan  # uncorrected, in a region that holds the mask
    mask: np.ndarray  # the user's, perhaps cut back, or one made of the uncorrected volumes
    is_given: bool  # whether that mask is the user's
    part: np.ndarray | None  # the user's mask if it is only part of the brain. The rest is inspected too
    samples: Samples  # of the kept volumes
    table: Table
    motion: Motion | None
    correction: Correction
    dropped: np.ndarray  # of the file's volumes, those that lost most of their samples
    findings: list[Finding]  # other than of motion and lost samples


def inspect(reader: ScanReader, realign: bool) -> Inspection:
    """Estimate every correction, and apply none. Mostly lost volumes are dropped, and the rest looked at again.

    Without `realign`, motion is measured but no volume is to be moved.
    """
    listing, grid, coarse = reader.listing, reader.grid, CoarseGrid(reader.grid)
    given, notes = reader.given_mask()
    means, everything = MeanImages(), np.ones(len(listing.bvals), bool)
    # A large file takes longer to read than to check, so one pass gives all that it can.
    volumes = (
        reader.volumes(everything) if given is not None else map(means.add, reader.volumes(everything), listing.b0)
    )
    small, signal = _reduce_and_gather(
        volumes, len(everything), coarse, np.zeros(grid.shape, bool) if given is None else given
    )
    samples = Samples.of(small, ~listing.b0, coarse)
    content = identify_volumes(samples, listing)
    b0, usable, findings, dropped = content.b0, content.usable, content.findings, content.blank.copy()
    part = None
    if given is not None and is_partial(given, samples, grid):
        part, given = given, None
    while True:
        table = _table(reader, b0, usable & ~dropped, findings)
        keep = table.keep
        loose: list[Finding] = []
        if given is None:
            if part is not None or not keep.all() or (b0 != listing.b0).any():
                means = MeanImages.of(reader.volumes(keep), table.gradients.b0)
            mask = means.mask(grid)
            region = with_gaps_closed(mask, grid.slice_axis) | (False if part is None else part)
        else:
            mask = region = given
        if given is None or not keep.all():
            signal = gather(reader.volumes(keep), int(keep.sum()), region, grid)
        scan = Scan(signal, region, grid, table.gradients, (*reader.image.notes, *table.notes, *notes))
        if given is not None:
            brain, loose = brain_within(scan, reader.volumes(keep))
            scan = cut_to(scan, brain)
            mask = scan.mask
        motion, correction, gains = estimate_correction(
            scan, list(compress(small, keep)), samples.select(keep), keep, partial(reader.volumes, keep), realign
        )
        if not (lost := in_file(correction.outliers.share > LOST_VOLUME, keep)).any():
            break
        check_remaining_b0(samples, in_file(table.gradients.b0, keep), lost)
        dropped |= lost
        fault = f"Most slices of {name_volumes(lost)} are outliers: too dark or bright, or unlike the rest of the scan."
        findings.append(Finding(fault, "Dropped."))
    findings += [*loose, *gains]
    return Inspection(
        scan, mask, given is not None, part, samples.select(keep), table, motion, correction, dropped, findings
    )


def estimate_correction(
    scan: Scan,
    small: list[np.ndarray],
    samples: Samples,
    keep: np.ndarray,
    volumes: Callable[[], Iterable[np.ndarray]],
    realign: bool,
) -> tuple[Motion | None, Correction, list[Finding]]:
    """From a scan's coarse volumes, their samples, and a way to read the full ones. The findings are of gains."""
    coarse, gradients, grid = CoarseGrid(scan.grid), scan.gradients, scan.grid

    def correction_for(transforms: np.ndarray, samples: Samples) -> tuple[Correction, list[Finding]]:
        gains, findings = estimate_gains(samples, gradients, keep, realign * np.log(np.linalg.det(transforms)))
        return Correction(grid, gains, find_outliers(scan, transforms, gains), transforms), findings

    # Motion makes slices look like outliers, and outliers mislead the registration, so each is estimated in turn.
    still = np.tile(np.eye(4), (len(gradients), 1, 1))
    correction, findings = correction_for(still, samples)
    known = correction.outliers.grossest(_GROSS_LOSS)
    if known.share.max() > LOST_VOLUME:
        return None, replace(correction, outliers=known), findings  # those volumes go first
    for _ in range(2):
        images, gaps, is_damaged = small, {}, _damage(known, scan).max() > _FILL_BEFORE_REGISTRATION
        if is_damaged:
            images = [
                coarse.reduce(each) for each in Correction(grid, np.ones(len(still)), known, still).filled(volumes())
            ]
            for index in np.flatnonzero(known.volumes).tolist():
                lost = coarse.reduce(known.lost(index, grid.shape, grid.slice_axis).astype(np.float32))
                gaps[index] = ndimage.uniform_filter(lost, 3) > _WIDE_GAP
        motion = estimate_motion(images, scan.mask, coarse, gradients, gaps)
        transforms = motion.transforms if motion else still
        if is_damaged or (transforms != correction.transforms).any():
            correction, findings = correction_for(
                transforms, Samples.of(images, ~gradients.b0, coarse) if is_damaged else samples
            )
        changed = np.abs(_damage(correction.outliers, scan) - _damage(known, scan)).max()
        known = correction.outliers
        if motion is None or changed < _FILL_BEFORE_REGISTRATION or known.share.max() > LOST_VOLUME:
            break
    if motion and not realign:
        return replace(motion, transforms=still), replace(correction, transforms=still), findings
    return motion, correction, findings


def _reduce_and_gather(
    volumes: Iterable[np.ndarray], count: int, coarse: CoarseGrid, mask: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The coarse volumes and the mask's (V, N) signal. A second thread reduces one volume while the next is read."""
    reduced: list[Future[np.ndarray]] = []

    def passing() -> Iterator[np.ndarray]:
        for volume in volumes:
            wait(reduced[-1:])
            reduced.append(pool.submit(coarse.reduce, volume))
            wait(reduced[-1:] if threads.available() == 1 else [])
            yield volume

    with threadpool_limits(1), ThreadPoolExecutor(1) as pool:
        signal = gather(passing(), count, mask, coarse.full)
    return [each.result() for each in reduced], signal


def _damage(outliers: Outliers, scan: Scan) -> np.ndarray:
    """(N,) the share of each volume's voxels that are lost."""
    zeros = [len(outliers.zeros.get(index, ())) for index in range(len(scan.gradients))]
    return np.asarray(outliers.share + np.array(zeros) / len(scan.signal))


def _table(reader: ScanReader, b0: np.ndarray, usable: np.ndarray, findings: list[Finding]) -> Table:
    try:
        return reader.listing.table(b0, usable)
    except InputError as error:
        if usable.all():
            raise
        faults = " ".join(finding.fault for finding in findings)
        raise InputError(
            f"{faults} Too little is left, so the scan must be repeated or converted again: {error}"
        ) from None
