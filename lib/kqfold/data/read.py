"""The reader that every command and rule shares. Nothing past it knows about file forms."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from kqfold.data import coherence
from kqfold.data.arrays import ScanArrays
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.images import Image, open_image, stack_last
from kqfold.data.scan import Scan
from kqfold.data.table import Table, name_volumes, read_listing
from kqfold.errors import InputError, about

DEFAULT_READING = Reading()

_HOLD_BYTES = 500_000_000  # a larger image is read again whenever its volumes are needed again
_MASK_TOLERANCE = 0.1  # voxels
_SMALLEST_HUMAN_MM = 0.5  # in-plane voxels under this are of a small animal or a specimen


class ScanReader:
    """A scan whose header and table have been read, and whose volumes can be read any number of times."""

    def __init__(self, files: ScanFiles | ScanArrays, reading: Reading = DEFAULT_READING) -> None:
        self.image = image = files.image if isinstance(files, ScanArrays) else open_image(files.dwi)
        if image.count == 1:
            raise InputError(
                f"{files.dwi} is a 3-D image, with one volume. "
                "Give the 4-D diffusion scan, not a b=0, ADC or trace image."
            )
        self.files, self.grid = files.found(), image.grid
        if isinstance(self.files, ScanArrays):
            self.listing = self.files.listing(reading)
        else:
            self.listing = read_listing(self.files, reading, image.grid.stored_affine, image.count)
        self._non_finite: dict[int, np.ndarray] = {}  # by volume, packed flags of where `volumes` has put 0
        self._held: list[np.ndarray] | None = None

    def volumes(self, keep: np.ndarray, finite: bool = True) -> Iterator[np.ndarray]:
        """The flagged volumes as (X, Y, Z) float32. With `finite`, NaN and inf give 0."""
        image = self.image
        size = math.prod(self.grid.shape) * image.count * image.proxy.dtype.itemsize
        if self._held is None and size <= _HOLD_BYTES:
            self._held = list(image.stored_volumes())
        for index, stored in compress(enumerate(self._held or image.stored_volumes()), keep):
            values = image.values(stored)
            if finite and not (is_finite := np.isfinite(values)).all():
                values[~is_finite] = 0
                self._non_finite[index] = np.packbits(~is_finite)
            yield image.volume(values)

    def non_finite(self, keep: np.ndarray) -> np.ndarray:
        """(X, Y, Z) the voxels that are NaN or infinite in any flagged volume that has been read."""
        size = math.prod(self.grid.shape)
        packed = [np.zeros(-(-size // 8), np.uint8), *(each for k, each in self._non_finite.items() if keep[k])]
        return self.image.volume(np.unpackbits(np.bitwise_or.reduce(packed), count=size).astype(bool))

    def given_mask(self) -> tuple[np.ndarray | None, tuple[str, ...]]:
        """The user's mask, if any, and what was assumed in reading it."""
        if self.files.mask:
            return read_mask(self.files.mask, self.grid)
        if not is_human_sized(self.grid):
            raise InputError(
                f"{self.files.dwi} has {self.grid}, too fine for a human head, and masks are made for those only. "
                "Give a brain mask with --mask, or mend the header if that size is wrong."
            )
        return None, ()

    def scan(self, table: Table) -> Scan:
        """The brain's voxels as they are in the file."""
        mask, notes = self.given_mask()
        if mask is None:
            with about(self.files.dwi):
                mask = MeanImages.of(self.volumes(table.keep), table.gradients.b0).mask(self.grid)
            notes = (made_mask_note(mask),)
        signal = gather(self.volumes(table.keep, finite=False), len(table.gradients), mask, self.grid)
        scan = Scan(signal, mask, self.grid, table.gradients, (*self.image.notes, *table.notes, *notes))
        with about(self.files.dwi):
            scan = without_bad_voxels(scan, table.keep)
        _check_brightness(scan, self.files.dwi, table.keep)
        return scan


class MeanImages:
    """The mean b=0 image and the mean weighted one, from volumes that pass by."""

    def __init__(self) -> None:
        self._sums: dict[bool, np.ndarray] = {}
        self._counts = {True: 0, False: 0}

    @classmethod
    def of(cls, volumes: Iterable[np.ndarray], b0: np.ndarray) -> "MeanImages":
        means = cls()
        for volume, is_b0 in zip(volumes, b0, strict=True):
            means.add(volume, is_b0)
        return means

    def add(self, volume: np.ndarray, is_b0: bool) -> np.ndarray:
        """Count a volume in, and pass it on."""
        if is_b0 not in self._sums:
            self._sums[is_b0] = np.zeros_like(volume)
        self._sums[is_b0] += volume
        self._counts[is_b0] += 1
        return volume

    def mask(self, grid: Grid) -> np.ndarray:
        from kqfold.data.masking import brain_mask  # scipy.ndimage is slow to import

        b0, weighted = (self._sums[is_b0] / np.float32(self._counts[is_b0]) for is_b0 in (True, False))
        mask = brain_mask(b0, weighted, grid.voxel_size)
        if not mask.any():
            raise InputError("no brain was found in it. Look at it, and give a --mask.")
        return mask


def read_header(files: ScanFiles, reading: Reading = DEFAULT_READING) -> tuple[Grid, Gradients]:
    """A scan's grid and gradients, after every check that needs no voxels."""
    reader = ScanReader(files, reading)
    return reader.grid, reader.listing.table().gradients


def read_scan(files: ScanFiles, reading: Reading = DEFAULT_READING, *, check_axes: bool = True) -> Scan:
    """A scan's brain voxels, uncorrected. `kqfold.preprocess.pipeline.load_scan` adds the quality step.

    A stage whose scan has been checked before can pass `check_axes=False`.
    """
    reader = ScanReader(files, reading)
    scan = reader.scan(reader.listing.table())
    if check_axes and (reading.gradient_axes == "check" or reading.check_axes):
        listing = reader.listing
        if problem := coherence.axis_problem(coherence.measure_coherence(scan, listing.to_world, listing.applied)):
            raise InputError(f"{listing.vector_path}: {problem}")
    return scan


def read_dense(
    files: ScanFiles,
    reading: Reading = DEFAULT_READING,
    box: tuple[slice, slice, slice] | None = None,
) -> np.ndarray:
    """(X, Y, Z, N) float32, unmasked, of the volumes that `read_scan` keeps. NaN and inf give 0."""
    reader = ScanReader(files, reading)
    dense = reader.image.dense(reader.listing.table().keep, box)
    for plane in dense:
        plane[~np.isfinite(plane)] = 0
    return dense


def read_volumes(files: ScanFiles, reading: Reading = DEFAULT_READING) -> Iterator[np.ndarray]:
    """The (X, Y, Z) volumes of `read_dense`, one at a time."""
    reader = ScanReader(files, reading)
    return reader.volumes(reader.listing.table().keep)


def read_mask(source: Path | Image, grid: Grid) -> tuple[np.ndarray, tuple[str, ...]]:
    """(X, Y, Z) bool on a scan's grid, and what was assumed in reading it."""
    image = source if isinstance(source, Image) else open_image(source)
    path = image.path
    if image.count > 1:
        raise InputError(f"{path}: the mask has {image.count} volumes. Give a mask with one.")
    # Match axes by direction, not by name: near 45 degrees two files may name them differently.
    steps = np.linalg.solve(grid.affine, image.grid.affine)
    own = Grid.of(image.grid.shape, steps)
    distance = grid.distance_to(grid.affine @ own.affine)
    if own.shape != grid.shape or distance > _MASK_TOLERANCE * grid.voxel_size.min():
        raise InputError(
            f"{path}: the mask is not on the scan's grid. It has {image.grid} and the scan {grid}, "
            f"placed up to {distance:.1f} mm apart. Give this scan's own mask, regrid it "
            "(mrgrid MASK regrid -template DWI -interp nearest), or leave it out to have one made."
        )
    values = own.from_stored(image.dense(np.ones(1, bool))[..., 0])
    values = np.where(np.isfinite(values), values, 0)
    # Labels and 255 count in full, and a soft edge from halfway.
    threshold = 0.5 * min(1.0, max(values.max(), 0.0))
    mask = np.ascontiguousarray(values > threshold)
    if not mask.any():
        raise InputError(f"{path}: the mask is empty. Mend it, or leave it out to have one made.")
    if faint := np.count_nonzero(values[~mask] > threshold / 50):
        return mask, (*image.notes, f"Left out {faint:,} mask voxels of {threshold:g} or less.")
    return mask, image.notes


def is_human_sized(grid: Grid) -> bool:
    return bool(np.median(grid.voxel_size) >= _SMALLEST_HUMAN_MM)


def made_mask_note(mask: np.ndarray) -> str:
    return f"No mask was given, so one was made: {mask.sum():,} voxels."


def gather(volumes: Iterable[np.ndarray], count: int, mask: np.ndarray, grid: Grid) -> np.ndarray:
    """(V, N) the mask's voxels of (X, Y, Z) volumes. It is quickest for those that lie in memory as in the file."""
    positions = grid.file_positions(mask)
    return stack_last((grid.to_stored(volume).ravel("F")[positions] for volume in volumes), count)


def cut_to(scan: Scan, wanted: np.ndarray) -> Scan:
    """The scan of the (V,) flagged voxels. It takes over the signal, the largest array that kqfold holds."""
    if wanted.all():
        return scan
    rows = np.flatnonzero(wanted)
    for start in range(0, len(rows), 4096):
        moved = rows[start : start + 4096]
        scan.signal[start : start + len(moved)] = scan.signal[moved]
    return replace(scan, signal=scan.signal[: len(rows)], mask=scan.unmask(wanted))


def without_bad_voxels(scan: Scan, keep: np.ndarray) -> Scan:
    """Leave out and count the voxels that can't be fitted. `keep` flags the scan's volumes among the file's."""
    signal = scan.signal
    with np.errstate(invalid="ignore"):
        good = np.isfinite(signal.sum(axis=1, dtype=float)) & (
            signal[:, scan.gradients.b0].sum(axis=1, dtype=float) > 0
        )
    if good.all():
        return scan
    why = "they have NaN or infinite values, or a zero or negative b=0"
    if not good.any():
        spoilt = in_file(~np.isfinite(signal).any(axis=0), keep)
        remedy = f"Remove {name_volumes(spoilt)}" if spoilt.any() else "Check the image and the mask"
        raise InputError(f"no voxel in the mask can be used: {why}. {remedy}.")
    note = f"Left out {np.count_nonzero(~good):,} of the mask's {len(good):,} voxels: {why}."
    return replace(cut_to(scan, good), notes=(*scan.notes, note))


def in_file(flags: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Flags on the kept volumes, as flags on the file's volumes."""
    every = np.zeros(len(keep), bool)
    every[keep] = flags
    return every


def _check_brightness(scan: Scan, path: Path, keep: np.ndarray) -> None:
    """Refuse blank volumes, and a table whose b=0 entries are not the image's bright volumes."""
    levels = scan.signal[:: len(scan.signal) // 20_000 + 1].mean(axis=0, dtype=float)
    if (blank := levels == 0).any():
        raise InputError(
            f"{path} has no signal inside the mask in {name_volumes(in_file(blank, keep))}. "
            "Convert the scan again, or remove what is blank from the image and the table."
        )
    b0 = scan.gradients.b0
    if (bright := ~b0 & (levels > 1.5 * levels[b0].min())).any():
        raise InputError(
            f"{path} does not fit its gradient table: the mean signal is "
            f"{levels[bright].max():.4g} in diffusion-weighted {name_volumes(in_file(bright, keep))}"
            f", but {levels[b0].min():.4g} in a b=0 volume. Check that the table is this scan's "
            "and lists the volumes in the image's order."
        )
