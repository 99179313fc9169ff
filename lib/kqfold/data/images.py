"""NIfTI files, read and written a volume at a time.

nibabel handles the headers. The voxels go through ISA-L, which is several times faster than zlib.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from kqfold.data.files import on_disk
from kqfold.data.grid import Grid
from kqfold.data.mif import Converted, converted, is_mif
from kqfold.errors import InputError
from kqfold.files import atomic_path

# An HCP 7T scan has 6 million voxels and 0.9 billion values.
MAX_VOXELS = 150_000_000
MAX_VALUES = 10_000_000_000

# Volumes moved at once between the file's order (volume by volume) and ours (voxel by voxel):
# 16 floats fill a cache line.
BLOCK = 16

_MM_PER_UNIT = {1: 1e3, 3: 1e-3}  # by NIfTI's codes for metres and microns
_VOXEL_MM = (0.01, 50.0)  # from microscopy's voxels to beyond any scan of a head
_DEFLATE_RATIO = 1032  # the most that gzip can shrink anything
_UNREADABLE = (OSError, EOFError, zlib.error, cast(type[Exception], isal_zlib.error))  # its stub has the wrong type
_BAD_HEADER: tuple[type[Exception], ...] = (
    *_UNREADABLE,
    ImageFileError,
    HeaderDataError,
    WrapStructError,
    ValueError,
    OverflowError,
)


@dataclass(frozen=True, eq=False)
class Image:
    """An image whose header has been checked and whose voxels are still on disk."""

    path: Path
    grid: Grid
    count: int  # of volumes
    notes: tuple[str, ...]
    proxy: Any  # nibabel's account of the number type, offset and scale factors
    converted: Converted | None = None  # of a .mif: the temporary files that `proxy` reads

    def stored_volumes(self) -> Iterator[np.ndarray]:
        """Each volume as the file has it: flat and unscaled. See `values` and `volume`."""
        size = math.prod(self.grid.shape) * self.proxy.dtype.itemsize
        try:
            with _open(Path(self.proxy.file_like)) as stream:
                stream.read(self.proxy.offset)
                for _ in range(self.count):
                    content = stream.read(size)
                    if len(content) < size:
                        raise EOFError("it ends before the last volume")
                    yield np.frombuffer(content, self.proxy.dtype)
                stream.read(1)  # reaching the end is what makes gzip verify its checksum
        except _UNREADABLE as error:
            raise _damaged(self.path, error) from None

    def values(self, stored: np.ndarray) -> np.ndarray:
        """StoredScan numbers as float32 intensities. Complex ones give their magnitude."""
        with np.errstate(over="ignore", invalid="ignore"):
            if (self.proxy.slope, self.proxy.inter) != (1, 0):
                stored = stored * np.float64(self.proxy.slope) + self.proxy.inter
            return (np.abs(stored) if stored.dtype.kind == "c" else stored).astype(np.float32)

    def volume(self, stored: np.ndarray) -> np.ndarray:
        """A flat volume as an (X, Y, Z) view in the held axis order."""
        return self.grid.from_stored(stored.reshape(self.proxy.shape[:3] + self._padding, order="F"))

    def dense(self, keep: np.ndarray, box: tuple[slice, slice, slice] | None = None) -> np.ndarray:
        """(X, Y, Z, N) float32: a box of the volumes that are flagged in `keep`."""
        region = box or (slice(None),) * 3
        volumes = zip(self.stored_volumes(), keep, strict=True)
        kept = (self.values(self.volume(stored)[region]) for stored, wanted in volumes if wanted)
        return stack_last(kept, int(keep.sum()))

    @property
    def _padding(self) -> tuple[int, ...]:
        return (1,) * (3 - len(self.proxy.shape))


def stack_last(arrays: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Stack `count` float32 arrays along a new last axis, holding only a few at a time."""
    for index, array in enumerate(arrays):
        if index == 0:
            stacked = np.empty((*array.shape, count), np.float32)
            block = np.empty((min(BLOCK, count), *array.shape), np.float32)
        place = index % BLOCK
        block[place] = array
        if place == BLOCK - 1 or index == count - 1:
            stacked[..., index - place : index + 1] = np.moveaxis(block[: place + 1], 0, -1)
    return stacked


def open_image(path: Path) -> Image:
    """Check an image's header, without reading its voxels."""
    path = on_disk(Path(path))
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}. Give the path of a .nii, .nii.gz or .mif image.")
    from_mif = converted(path) if is_mif(path) else None
    image = _load_header(from_mif.image if from_mif else path)
    proxy = image.dataobj
    shape = checked_shape(path, image.shape, proxy.dtype)
    needed = proxy.offset + math.prod(shape) * proxy.dtype.itemsize
    voxels = Path(proxy.file_like)
    found = voxels.stat().st_size if voxels.is_file() else 0
    if found * (_DEFLATE_RATIO if found and _is_gzip(voxels) else 1) < needed:
        raise _damaged(
            path, f"{found:,} bytes cannot hold the {' x '.join(map(str, image.shape))} values its header claims"
        )

    grid, notes = placement(path, image.header, shape)
    if proxy.dtype.kind == "c":
        notes += (f"{path.name} is complex: its magnitude is used.",)
    return Image(path, grid, math.prod(shape[3:]), notes, proxy, from_mif)


def checked_shape(path: Path, given: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """An image's shape, with at least three axes. Refused unless it is a list of volumes within the limits."""
    shape, claimed = (*given, 1, 1, 1)[: max(3, len(given))], " x ".join(map(str, given))
    if math.prod(shape[:3]) > MAX_VOXELS or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{path}: the header claims {claimed} values, which is too large: the limit is "
            f"{MAX_VOXELS:,} voxels a volume and {MAX_VALUES:,} values in all. "
            "Crop the image, or convert it again if the header is damaged."
        )
    if min(shape) < 1 or sum(n > 1 for n in shape[3:]) > 1:
        raise InputError(f"{path}: its dimensions are {claimed}. Save it as a 3-D image or a 4-D list of volumes.")
    if dtype.kind not in "iufc":
        raise InputError(f"{path} holds colours, not intensities. Give the original image.")
    return shape


def read_image(path: Path) -> tuple[np.ndarray, Grid]:
    """An image as float32: (X, Y, Z) if it has one volume, else (X, Y, Z, C)."""
    image = open_image(path)
    if image.count > 1:
        return image.dense(np.ones(image.count, bool)), image.grid
    [stored] = image.stored_volumes()
    return image.volume(image.values(stored)), image.grid  # a view: turning it would take longer than reading it


def write_image(path: Path, array: np.ndarray, grid: Grid) -> None:
    """Write (X, Y, Z) or (X, Y, Z, C) in the grid's own storage order: float32, or uint8 if bool."""
    if array.shape[:3] != grid.shape:
        raise ValueError(f"an array of shape {array.shape} does not lie on a grid of {grid.shape}")
    dtype = np.dtype(np.uint8 if array.dtype == bool else np.float32)
    stored = grid.to_stored(array.reshape(*grid.shape, -1))
    blocks = (
        np.ascontiguousarray(stored[..., start : start + BLOCK].T, dtype) for start in range(0, stored.shape[3], BLOCK)
    )
    _write(path, blocks, array.shape[3:], dtype, grid)


def write_voxels(path: Path, values: np.ndarray, mask: np.ndarray, grid: Grid) -> None:
    """Write (V,) or (V, C) values of a mask's voxels as an image, without making it dense."""
    positions = grid.file_positions(mask)
    columns = values.reshape(len(positions), -1)

    def volumes() -> Iterator[np.ndarray]:
        volume = np.zeros(mask.size, np.float32)
        for start in range(0, columns.shape[1], BLOCK):
            for column in np.ascontiguousarray(columns[:, start : start + BLOCK].T):
                volume[positions] = column
                yield volume

    _write(path, volumes(), values.shape[1:], np.dtype(np.float32), grid)


def write_volumes(path: Path, volumes: Iterable[np.ndarray], count: int, grid: Grid) -> None:
    """Write `count` (X, Y, Z) volumes as they come, without holding them all."""
    counted = zip(range(count), volumes, strict=True)
    blocks = (np.ascontiguousarray(grid.to_stored(volume).T, np.float32) for _, volume in counted)
    _write(path, blocks, (count,), np.dtype(np.float32), grid)


def _write(path: Path, blocks: Iterable[np.ndarray], extra: tuple[int, ...], dtype: np.dtype, grid: Grid) -> None:
    header: Any = nib.Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_data_shape((*(grid.shape[axis] for axis in grid.stored_axes), *extra))
    header.set_xyzt_units("mm")
    header.set_dim_info(slice=grid.stored_axes.index(grid.slice_axis))
    header.set_sform(grid.stored_affine, grid.space)
    header.set_qform(grid.stored_affine, grid.space)
    if not np.allclose(header.get_qform(), grid.stored_affine, atol=1e-3):
        header["qform_code"] = 0  # a qform can't hold shear
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        # With no name or time in the gzip header, equal images give equal files.
        packed = temporary.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as stream:
            header.write_to(stream)
            for block in blocks:
                stream.write(block.data.cast("B"))


def _load_header(path: Path) -> Any:
    if not path.name.lower().removesuffix(".gz").endswith((".nii", ".hdr", ".img")):
        raise InputError(f"{path} is not named as an image (.nii, .nii.gz or .mif). Convert DICOM with dcm2niix.")
    try:
        if ".nii" in path.name.lower()[-7:] and _is_gzip(path) != (path.suffix.lower() == ".gz"):
            return _load_misnamed(path)
        image = nib.load(path)
    except _BAD_HEADER as error:
        raise _damaged(path, f"its header can't be read: {error}") from None
    if not isinstance(image, nib.Nifti1Pair):
        raise InputError(f"{path} is not a NIfTI volume. Convert the scan again with dcm2niix.")
    return image


def _load_misnamed(path: Path) -> Any:
    """nibabel goes by a file's name."""
    with _open(path) as stream:
        kind = nib.Nifti2Image if nib.Nifti2Header.may_contain_header(stream.read(540)) else nib.Nifti1Image
        stream.seek(0)
        image: Any = kind.from_stream(stream)
    image.dataobj.file_like = path
    return image


def _open(path: Path) -> Any:
    return igzip.open(path) if _is_gzip(path) else path.open("rb")


def placement(path: Path, header: Any, shape: tuple[int, ...]) -> tuple[Grid, tuple[str, ...]]:
    """The grid by the sform, or by the qform where that alone is set."""
    sform, space = header.get_sform(coded=True)
    try:
        qform, qform_space = header.get_qform(coded=True)
    except (ValueError, HeaderDataError):
        qform, qform_space = None, 0
    affine = qform if sform is None else sform
    if affine is None or not np.isfinite(affine).all() or np.linalg.cond(affine[:3, :3]) > 1e4:
        raise InputError(
            f"{path}: the header has no usable sform or qform, so left can't be told from right. "
            "Convert the scan again with dcm2niix, or copy the orientation from a sound image."
        )
    slices = header.get_dim_info()[2]
    mm = _mm_per_unit(header, affine)
    in_mm = np.diag([mm, mm, mm, 1]) @ affine
    grid = Grid.of(shape, in_mm, int(space or qform_space), 2 if slices is None else slices)
    notes = []
    if mm != 1:
        notes.append(f"The header of {path.name} is in {'metres' if mm > 1 else 'microns'}: it has {grid}.")
    if qform is not None and not np.allclose(qform, affine, rtol=0, atol=0.01 / mm):
        notes.append(f"Warning: the qform and sform of {path.name} disagree. The sform is used.")
    return grid, tuple(notes)


def _mm_per_unit(header: Any, affine: np.ndarray) -> float:
    """The header's unit. Tools that copy a header often lose or misstate it, so a possible voxel size comes first."""
    width = np.median(np.linalg.norm(affine[:3, :3], axis=0))
    stated = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return next((mm for mm in (stated, 1.0, *_MM_PER_UNIT.values()) if _VOXEL_MM[0] <= mm * width <= _VOXEL_MM[1]), 1.0)


def _is_gzip(path: Path) -> bool:
    """By content: browsers unpack a download and leave its name."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is cut off or damaged ({cause}). Copy or download it again.")
