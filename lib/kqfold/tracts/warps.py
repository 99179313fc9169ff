"""A registration both ways, as images: MRtrix3's deformation fields, whose voxels hold positions in world mm."""

import itertools
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from kqfold.data.grid import Grid
from kqfold.data.images import write_image
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.registration import Registration
from kqfold.tracts.settings import POSITIONS
from kqfold.tracts.volumes import Floats, Volume, move

# Each is named for the images that `mrtransform -warp` moves with it.
WARP_FILES = ("scan_to_template_warp.nii.gz", "template_to_scan_warp.nii.gz")
_INVERSION_STEPS = 12


def template_positions(registration: Registration, grid: Grid) -> Floats:
    """(X, Y, Z, 3) where each of the scan's voxels lies in the template."""
    before_affine = Volume(np.zeros(grid.shape, np.float32), np.linalg.solve(registration.affine, grid.affine))
    positions = before_affine.lattice().astype(np.float32)
    if registration.shift:
        shift = sitk.Compose([component.itk() for component in registration.shift])
        inverse = sitk.InvertDisplacementField(shift, _INVERSION_STEPS, 0, 0, False)
        back = sitk.Resample(inverse, before_affine.itk(), useNearestNeighborExtrapolator=True)
        positions += sitk.GetArrayViewFromImage(back).transpose(2, 1, 0, 3)
    return positions


def write_warps(folder: Path, registration: Registration, template: Volume, grid: Grid) -> Floats:
    """Write both WARP_FILES, the first on the template's grid and the second on the scan's, which it returns."""
    own = Grid.of(template.data.shape, template.affine)
    in_scan = registration.to_scan(template.lattice()).astype(np.float32)
    write_image(folder / WARP_FILES[0], own.from_stored(in_scan), own)
    positions = template_positions(registration, grid)
    write_image(folder / WARP_FILES[1], positions, grid)
    return positions


def write_tract_masks(folder: Path, atlas: TractAtlas, positions: Floats, mask: np.ndarray, grid: Grid) -> None:
    """`<tract>_mask.nii.gz`: the voxels of the brain's mask that the tract fills by half or more."""
    template = atlas.template
    indices = move(np.linalg.inv(template.affine), atlas.points)
    lower = np.floor(indices).astype(int).clip(0, np.array(template.data.shape) - 2)
    in_brain = positions[mask]
    for number, tract in enumerate(atlas.tracts):
        own, filled = atlas.places // POSITIONS == number, np.zeros(template.data.shape, np.float32)
        for corner in itertools.product((0, 1), repeat=3):
            shares = (1 - np.abs(lower[own] + corner - indices[own])).clip(0).prod(axis=1)
            np.add.at(filled, tuple((lower[own] + corner).T), shares * atlas.volumes[own] / template.voxel_size.prod())
        low, high = atlas.points[own].min(axis=0), atlas.points[own].max(axis=0)
        near = np.flatnonzero(((in_brain > low - template.voxel_size) & (in_brain < high + template.voxel_size)).all(1))
        inside, image = np.zeros(len(in_brain), bool), np.zeros(grid.shape, bool)
        inside[near] = Volume(filled, template.affine).at(in_brain[near]) >= 0.5
        image[mask] = inside
        write_image(folder / f"{tract}_mask.nii.gz", image, grid)
