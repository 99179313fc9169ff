"""The reader that every command and rule shares. Nothing past it knows about file forms."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from kqfold.data import coherence
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.images import Image, open_image, stack_last
from kqfold.data.scan import Scan
from kqfold.data.table import Table, name_volumes, read_table
from kqfold.errors import InputError

DEFAULT_READING = Reading()

_HOLD_BYTES = 500_000_000  # a larger image is read twice when its mask has to be made
_MASK_TOLERANCE = 0.1  # voxels


def read_header(files: ScanFiles, reading: Reading = DEFAULT_READING) -> tuple[Grid, Gradients]:
    """A scan's grid and gradients, after every check that needs no voxels."""
    image, table = _open(files, reading)
    return image.grid, table.gradients


def read_scan(files: ScanFiles, reading: Reading = DEFAULT_READING, *, check_axes: bool = True) -> Scan:
    """Read and check a scan, holding its brain voxels only.

    A stage whose scan has been checked before can pass `check_axes=False`.
    """
    image, table = _open(files, reading)
    notes = [*image.notes, *table.notes]
    if files.mask:
        mask, mask_notes = read_mask(files.mask, image.grid)
        notes += mask_notes
        volumes: Iterable[np.ndarray] = _kept(image, table)
    else:
        again = _repeatable(image, table)
        mask, volumes = _make_mask(image, table.gradients, again()), again()
        notes.append(f"No mask was given, so one was made: {mask.sum():,} voxels.")

    positions = image.grid.file_positions(mask)
    signal = stack_last((image.values(v[positions]) for v in volumes), len(table.gradients))
    signal, mask, left_out = _without_bad_voxels(signal, mask, image, table)
    scan = Scan(signal, mask, image.grid, table.gradients, (*notes, *left_out))
    _check_brightness(scan, image, table)
    if check_axes and reading.gradient_axes == "check":
        coherence.check_axes(scan, table)
    return scan


def read_dense(
    files: ScanFiles,
    reading: Reading = DEFAULT_READING,
    box: tuple[slice, slice, slice] | None = None,
) -> np.ndarray:
    """(X, Y, Z, N) float32, unmasked, of the volumes that `read_scan` keeps. NaN and inf give 0."""
    image, table = _open(files, reading)
    dense = image.dense(table.keep, box)
    for plane in dense:
        _finite(plane)
    return dense


def read_volumes(files: ScanFiles, reading: Reading = DEFAULT_READING) -> Iterator[np.ndarray]:
    """The (X, Y, Z) volumes of `read_dense`, one at a time."""
    image, table = _open(files, reading)
    return (image.volume(_finite(image.values(stored))) for stored in _kept(image, table))


def read_mask(path: Path, grid: Grid) -> tuple[np.ndarray, tuple[str, ...]]:
    """(X, Y, Z) bool on a scan's grid, and what was assumed in reading it."""
    image = open_image(path)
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


def _open(files: ScanFiles, reading: Reading) -> tuple[Image, Table]:
    image = open_image(files.dwi)
    if image.count == 1:
        raise InputError(
            f"{files.dwi} is a 3-D image, with one volume. Give the 4-D diffusion scan, not a b=0, ADC or trace image."
        )
    return image, read_table(files, reading, image.grid.stored_affine, image.count)


def _finite(values: np.ndarray) -> np.ndarray:
    values[~np.isfinite(values)] = 0
    return values


def _kept(image: Image, table: Table) -> Iterator[np.ndarray]:
    return compress(image.stored_volumes(), table.keep)


def _repeatable(image: Image, table: Table) -> Callable[[], Iterable[np.ndarray]]:
    if math.prod(image.grid.shape) * image.count * image.proxy.dtype.itemsize > _HOLD_BYTES:
        return lambda: _kept(image, table)
    held = list(_kept(image, table))
    return lambda: held


def _make_mask(image: Image, gradients: Gradients, volumes: Iterable[np.ndarray]) -> np.ndarray:
    from kqfold.data.masking import brain_mask  # scipy.ndimage is slow to import

    sums = np.zeros((2, math.prod(image.grid.shape)))
    for stored, is_b0 in zip(volumes, gradients.b0, strict=True):
        sums[0 if is_b0 else 1] += _finite(image.values(stored))
    b0 = image.volume(sums[0] / gradients.b0.sum())
    weighted = image.volume(sums[1] / (~gradients.b0).sum())
    mask = brain_mask(b0, weighted, image.grid.voxel_size)
    if not mask.any():
        raise InputError(f"{image.path}: no brain was found in it. Look at it, and give a --mask.")
    return mask


def _without_bad_voxels(
    signal: np.ndarray, mask: np.ndarray, image: Image, table: Table
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(signal.sum(axis=1, dtype=float))
        good = finite & (signal[:, table.gradients.b0].sum(axis=1, dtype=float) > 0)
    if good.all():
        return signal, mask, ()
    counts = (
        f"{np.count_nonzero(~finite):,} with NaN or infinite values, "
        f"{np.count_nonzero(finite & ~good):,} with a zero or negative b=0"
    )
    if not good.any():
        spoilt = _in_file(~np.isfinite(signal).any(axis=0), table)
        remedy = f"Remove {name_volumes(spoilt)}" if spoilt.any() else "Check the image and the mask"
        raise InputError(f"{image.path}: no voxel in the mask can be used ({counts}). {remedy}.")
    # Closing the gaps in place avoids a second copy of the largest array that kqfold holds.
    rows = np.flatnonzero(good)
    for start in range(0, len(rows), 4096):
        moved = rows[start : start + 4096]
        signal[start : start + len(moved)] = signal[moved]
    mask[mask] = good
    note = f"Left out {len(good) - len(rows):,} of the mask's {len(good):,} voxels: {counts}."
    return signal[: len(rows)], mask, (note,)


def _check_brightness(scan: Scan, image: Image, table: Table) -> None:
    """Refuse blank volumes, and a table whose b=0 entries are not the image's bright volumes."""
    levels = scan.signal[:: len(scan.signal) // 20_000 + 1].mean(axis=0, dtype=float)
    if (blank := levels == 0).any():
        raise InputError(
            f"{image.path} has no signal inside the mask in {name_volumes(_in_file(blank, table))}. "
            "Convert the scan again, or remove what is blank from the image and the table."
        )
    b0 = scan.gradients.b0
    if (bright := ~b0 & (levels > 1.5 * levels[b0].min())).any():
        raise InputError(
            f"{image.path} does not fit its gradient table: the mean signal is "
            f"{levels[bright].max():.4g} in diffusion-weighted {name_volumes(_in_file(bright, table))}"
            f", but {levels[b0].min():.4g} in a b=0 volume. Check that the table is this scan's "
            "and lists the volumes in the image's order."
        )


def _in_file(flags: np.ndarray, table: Table) -> np.ndarray:
    """Flags on the kept volumes, as flags on the file's volumes."""
    every = np.zeros(len(table.keep), bool)
    every[table.keep] = flags
    return every
