"""A scan as Python holds it: nibabel images, arrays and DIPY's gradient tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage
from numpy.typing import ArrayLike

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import fsl_to_world
from kqfold.data.images import BLOCK, Image, checked_shape, open_image, placement
from kqfold.data.table import Listing, listing_of, read_listing
from kqfold.data.table_text import read_bvals, read_columns
from kqfold.errors import InputError

ImageLike = str | PathLike[str] | SpatialImage | np.ndarray
TableLike = str | PathLike[str] | ArrayLike


@dataclass(frozen=True, eq=False)
class _ArrayImage(Image):
    """`proxy.array` is (X, Y, Z, N), in the order that its affine describes."""

    def stored_volumes(self) -> Iterator[np.ndarray]:
        for start in range(0, self.count, BLOCK):
            yield from np.ascontiguousarray(self.proxy.array[..., start : start + BLOCK].T).reshape(
                min(BLOCK, self.count - start), -1
            )


@dataclass(frozen=True, eq=False)
class ScanArrays:
    """What `ScanFiles` is, for a scan of which some part is no file. Messages name such a part by its argument."""

    image: Image
    table: ScanFiles | tuple[np.ndarray, np.ndarray]  # files, or (N,) b-values and (N, 3) vectors as in a .bvec
    mask: Image | None

    @property
    def dwi(self) -> Path:
        return self.image.path

    def found(self) -> Self:
        return self

    def paths(self) -> list[Path]:
        """Those parts that are files, the image first."""
        image, mask = ([] if isinstance(each, _ArrayImage | None) else [each.path] for each in (self.image, self.mask))
        return [*image, *(self.table.paths()[1:] if isinstance(self.table, ScanFiles) else []), *mask]

    def listing(self, reading: Reading) -> Listing:
        affine = self.image.grid.stored_affine
        if isinstance(self.table, ScanFiles):
            return read_listing(self.table, reading, affine, self.image.count)
        bvals, vectors = self.table
        if not len(bvals) == len(vectors) == self.image.count:
            raise InputError(
                f"{self.dwi} has {self.image.count} volumes, but there are {len(bvals)} b-values and {len(vectors)} "
                "vectors. Give the table that was converted with this image."
            )
        return listing_of(bvals, vectors, fsl_to_world(affine), reading, Path("bvals"), Path("bvecs"))


def scan_of(
    dwi: ImageLike | ScanFiles | ScanArrays,
    gtab: Any = None,
    bvals: TableLike | None = None,
    bvecs: TableLike | None = None,
    affine: ArrayLike | None = None,
    mask: ImageLike | None = None,
) -> ScanFiles | ScanArrays:
    """A scan from the arguments of `kqfold.reconstruct`, which describes them."""
    if isinstance(dwi, ScanFiles | ScanArrays):
        if any(each is not None for each in (gtab, bvals, bvecs, affine, mask)):
            raise InputError("dwi is a ScanFiles, which names the table and the mask itself. Give nothing beside it.")
        return dwi
    if gtab is not None:
        if not hasattr(gtab, "bvecs") or bvals is not None or bvecs is not None:
            raise InputError("Give either gtab, a GradientTable of DIPY's, or bvals= and bvecs=.")
        bvals, bvecs = gtab.bvals, gtab.bvecs
    if (affine is None) == isinstance(dwi, np.ndarray):
        raise InputError("Give affine= if dwi is an array, and only then: a file or an image has its own.")
    names = {"bval": bvals, "bvec": bvecs}
    is_table_named = all(isinstance(each, str | PathLike | None) for each in names.values())
    if is_table_named and isinstance(dwi, str | PathLike) and isinstance(mask, str | PathLike | None):
        return ScanFiles.model_validate({"dwi": dwi, "mask": mask, **names})

    image = _image("dwi", dwi, affine)
    beside = dwi.get_filename() if isinstance(dwi, SpatialImage) else dwi if isinstance(dwi, str | PathLike) else None
    table: ScanFiles | tuple[np.ndarray, np.ndarray]
    if is_table_named and beside:
        table = ScanFiles.model_validate({"dwi": beside, **names}).found()
    elif bvals is None or bvecs is None:
        raise InputError("The scan has no gradient table. Give gtab, or both bvals= and bvecs=.")
    else:
        table = _bvals(bvals), _vectors(bvecs)
    own = image.grid.stored_affine
    return ScanArrays(image, table, None if mask is None else _image("mask", mask, own))


def _image(name: str, given: ImageLike, affine: ArrayLike | None) -> Image:
    if isinstance(given, str | PathLike):
        return open_image(Path(given))
    if isinstance(given, SpatialImage):
        array, affine = np.asanyarray(given.dataobj), given.affine
    elif isinstance(given, np.ndarray):
        array = given
    else:
        raise InputError(f"{name} is a {type(given).__name__}. Give a path, a nibabel image or a NumPy array.")
    if np.shape(affine) != (4, 4):  # type: ignore[arg-type]
        raise InputError(f"The affine of {name} must be a 4 x 4 matrix from voxel indices to mm.")
    header: Any = given.header if isinstance(given, nib.Nifti1Pair) else None
    if header is None or not np.allclose(header.get_best_affine(), given.affine):  # type: ignore[union-attr]
        header = nib.Nifti2Header()
        header.set_sform(affine, "scanner")
    array = array.view(np.uint8) if array.dtype == bool else array
    shape = checked_shape(Path(name), array.shape, array.dtype)
    grid, notes = placement(Path(name), header, shape)
    volumes = array.reshape(*shape[:3], -1)
    proxy = SimpleNamespace(array=volumes, shape=volumes.shape, dtype=array.dtype, slope=1, inter=0)
    return _ArrayImage(Path(name), grid, volumes.shape[3], notes, proxy)


def _bvals(given: TableLike) -> np.ndarray:
    return read_bvals(Path(given)) if isinstance(given, str | PathLike) else _numbers("bvals", given).ravel()


def _vectors(given: TableLike) -> np.ndarray:
    if isinstance(given, str | PathLike):
        return read_columns(Path(given), 3)
    vectors = _numbers("bvecs", given)
    if vectors.ndim != 2 or 3 not in vectors.shape:
        raise InputError(f"bvecs has the shape {vectors.shape}. Give (N, 3) or (3, N).")
    return vectors if vectors.shape[1] == 3 else vectors.T


def _numbers(name: str, given: object) -> np.ndarray:
    try:
        return np.array(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is a {type(given).__name__}, and no path or array of numbers.") from None
