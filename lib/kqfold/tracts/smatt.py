"""The SMATT masks and an FA template, from the user's files or a checked download.

Neither may be redistributed, so neither is part of kqfold.
"""

import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from kqfold.data.images import read_image
from kqfold.download import download
from kqfold.errors import InputError
from kqfold.tables import some
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.settings import AREAS, POSITIONS, TRACTS, find_masks
from kqfold.tracts.volumes import Volume


@dataclass(frozen=True)
class Remote:
    """A file to download, and what to tell the user if that fails."""

    url: str
    sha256: str
    remedy: str

    def fetch(self, cache: Path) -> Path:
        """Its path in the folder `cache`, where it is downloaded if need be."""
        return download(self.url, self.sha256, cache / self.url.rpartition("/")[2], self.remedy)


MASKS = Remote(
    "https://lrnlab.org/wp-content/uploads/2025/10/SMATT.zip",
    "b0f0e8805547b23877210c5c49fe61e912bf2c0939f2dca7d3835a50e5e14d0a",
    "Get SMATT from lrnlab.org, unpack it, and name the folder with --atlas (in a config, `atlas: folder:`).",
)
TEMPLATE = Remote(
    "https://git.fmrib.ox.ac.uk/fsl/data_standard/-/raw/2208.0/FMRIB58_FA_1mm.nii.gz",
    "1268fd84b658451c9a85799a636688bc1f6947fdf8de2d9cf7f62320de1b3837",
    "FSL has it as $FSLDIR/data/standard/FMRIB58_FA_1mm.nii.gz: name that, or another FA template in FSL's MNI152 "
    "space, with --template (in a config, `atlas: template:`).",
)

WHITE_MATTER_FA = 0.2
LEAST_IN_WHITE_MATTER = 0.6
_ALIGNING_POINTS = 8000
_PUBLISHED_CENTRE, _SAME_CENTRE_MM = np.array([-0.5, -14.6, 25.2]), 3.0  # of all twelve masks' volume
# FA under the masks is highest this far from their true place, since it rises backwards along the internal capsule.
# Measured on ENIGMA's template, once that was registered to HCP1065's.
_BRIGHTEST_MM = np.array([0.0, -2.5, 0.0])
_PEAK_FA = 0.9  # of an average of many brains


def read_smatt(folder: Path | None, template: Path | None, cache: Path, align: bool = True) -> TractAtlas:
    """Read and check the masks and template. Either that is None is downloaded into `cache`, once."""
    if folder is None:
        with tempfile.TemporaryDirectory() as unpacked, zipfile.ZipFile(MASKS.fetch(cache)) as archive:
            archive.extractall(unpacked)
            masks = _read_masks(Path(unpacked))
    else:
        masks = _read_masks(folder)
    path = template or TEMPLATE.fetch(cache)
    atlas = TractAtlas.of(f"SMATT on {path.name}", read_template(path), masks)
    _check(atlas, folder or MASKS.url, path)
    return _aligned(atlas) if align and template else atlas


def read_template(path: Path) -> Volume:
    """FA from 0 to 1."""
    fa = _read_volume(path)
    is_scaled = fa.data.max() > 1.25  # stored as integers, usually FA x 10000
    return Volume(fa.data * (_PEAK_FA / fa.data.max()), fa.affine) if is_scaled else fa


def _aligned(atlas: TractAtlas) -> TractAtlas:
    """With the masks shifted to their place against the template's own FA, whatever its header says.

    Templates of one space lie a millimetre or so apart, and the internal capsule is only a few thick. The right
    place is known for the published masks alone, so any others are taken as they are.
    """
    if np.linalg.norm(np.average(atlas.points, axis=0, weights=atlas.volumes) - _PUBLISHED_CENTRE) > _SAME_CENTRE_MM:
        return atlas
    random = np.random.default_rng(0)
    some = random.permutation(len(atlas.points))[:_ALIGNING_POINTS]
    # Between the voxels, so that interpolation favours no shift.
    points = atlas.points[some] + random.uniform(-0.5, 0.5, (len(some), 3)) * atlas.template.voxel_size

    def darkness(shift: np.ndarray) -> float:
        return -float(np.average(atlas.template.at(points + shift), weights=atlas.weights[some]))

    options = {"xatol": 0.02, "fatol": 1e-6, "initial_simplex": np.vstack([np.zeros(3), np.eye(3)])}
    shift = minimize(darkness, np.zeros(3), method="Nelder-Mead", options=options).x
    return replace(atlas, points=atlas.points + shift - _BRIGHTEST_MM)


def _read_masks(folder: Path) -> dict[str, Volume]:
    return {tract: _read_volume(path) for tract, path in find_masks(folder).items()}


def _read_volume(path: Path) -> Volume:
    """A 3-D image, cropped to its positive voxels: twelve whole 1 mm masks would take 350 MB."""
    data, grid = read_image(path)
    if data.ndim > 3:
        raise InputError(f"{path} has shape {data.shape}. An atlas's masks and template are single 3-D volumes.")
    inside = (data > 0) & np.isfinite(data)
    spans = [np.flatnonzero(inside.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(spans[0]):
        raise InputError(f"{path} has no voxel above zero. Replace it with the original file.")
    low, high = np.maximum([span[0] - 4 for span in spans], 0), [span[-1] + 5 for span in spans]
    affine = grid.affine.copy()
    affine[:3, 3] += affine[:3, :3] @ low
    box = np.nan_to_num(np.ascontiguousarray(data[tuple(map(slice, low, high))]), posinf=0).clip(min=0)
    return Volume(box, affine)


def _check(atlas: TractAtlas, folder: Path | str, template: Path) -> None:
    """Refuse masks that are broken, mirrored, or in another space than the template's."""
    counts = np.bincount(atlas.places, minlength=len(TRACTS) * POSITIONS).reshape(-1, POSITIONS)
    if broken := [tract for tract, row in zip(TRACTS, counts, strict=True) if not row.all()]:
        raise InputError(f"{folder}: there is a gap along {some(broken)}. Use SMATT's masks as they are published.")
    left, right = atlas.mean(atlas.points[:, 0]).reshape(2, len(AREAS), POSITIONS).mean(axis=-1)
    if (right - left < 5).any():  # mm
        raise InputError(
            f"{folder}: a Left mask does not lie to the left of its Right mask, so a header or a name is wrong. "
            "Use SMATT's masks as they are published."
        )
    white = atlas.template.contains(atlas.points) & (atlas.template.at(atlas.points) > WHITE_MATTER_FA)
    if (share := atlas.mean(white.astype(float)).mean()) < LEAST_IN_WHITE_MATTER:
        raise InputError(
            f"Only {share:.0%} of the tracts of {folder} lie where {template} has FA over {WHITE_MATTER_FA}, and "
            f"{LEAST_IN_WHITE_MATTER:.0%} is needed. Use an FA template in the masks' space, which is FSL's MNI152."
        )
