"""The simulated scans that the benchmarks read. Each is made once, and kept."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.streamlines import Tractogram, save
from scipy import ndimage
from scipy.spatial.transform import Rotation

from kqfold.data.files import ScanFiles
from kqfold.data.gradients import write_fsl
from kqfold.data.grid import Grid
from kqfold.data.images import write_image, write_voxels
from kqfold.files import atomic_folder
from kqfold.physics.simulator.anatomy import CENTRE
from kqfold.physics.simulator.subject import WHITE_MATTER_B0, make_gradients, simulate
from kqfold.sources.simulated import PROTOCOLS
from kqfold.tracts.stand_in import stand_in_images, stand_in_streamlines

SNR = 30
RIM_MM = 9  # of noise around the brain. Beyond it the image is zero, as HCP's is, which makes a file of HCP's size
MNI_SHAPE, MNI_AFFINE = (182, 218, 182), [[-1, 0, 0, 90], [0, 1, 0, -126], [0, 0, 1, -72], [0, 0, 0, 1]]


@dataclass(frozen=True)
class Recipe:
    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]  # mm, negative where the file runs right to left
    protocol: dict[int, int]
    has_mask: bool = True
    odd: bool = False  # oblique, stored in sagittal order as uncompressed int16, with shuffled volumes and jittered b


def _hcp(share: float, protocol: dict[int, int] = PROTOCOLS["hcp"]) -> Recipe:
    """HCP's field of view, with this share of its voxels."""
    x, y, z = (round(n * share ** (1 / 3)) for n in (145, 174, 145))
    mm = 1.25 / share ** (1 / 3)
    return Recipe((x, y, z), (-mm, mm, mm), protocol)


SCANS = {
    "slab": Recipe((64, 72, 5), (3, 3, 3), {0: 1, 1000: 12}),
    "small": Recipe((64, 72, 52), (3, 3, 3), {0: 1, 1000: 20}, has_mask=False),
    "odd": Recipe((71, 89, 43), (2.6, 2.3, 3.7), {0: 3, 700: 11, 1800: 23, 2600: 16}, has_mask=False, odd=True),
    "hcp-tenth": _hcp(0.1),
    "hcp-third": _hcp(1 / 3),
    "hcp": _hcp(1),
    "hcp-short": _hcp(1, {0: 1, 1000: 30}),
}


def scan_files(name: str, folder: Path) -> ScanFiles:
    """`name` is one of SCANS, perhaps with the seed of its noise, as in `small+3`."""
    recipe, folder = SCANS[name.partition("+")[0]], folder / name
    return ScanFiles(
        dwi=folder / ("dwi.nii" if recipe.odd else "dwi.nii.gz"),
        bval=folder / "dwi.bval",
        bvec=folder / "dwi.bvec",
        mask=folder / "mask.nii.gz" if recipe.has_mask else None,
    )


def write_scan(name: str, folder: Path) -> None:
    kind, _, seed = name.partition("+")
    recipe, random, files = SCANS[kind], np.random.default_rng(int(seed or 0)), scan_files(name, folder)
    gradients, affine = make_gradients(recipe.protocol), np.diag([*recipe.spacing, 1.0])
    shape = recipe.shape
    if recipe.odd:
        gradients = gradients.select(random.permutation(len(gradients)))
        gradients = gradients.of(gradients.bvals * random.uniform(0.995, 1.005, len(gradients)), gradients.directions)
        affine[:3, :3] = Rotation.from_rotvec([11, -6, 4], degrees=True).as_matrix() @ affine[:3, [1, 2, 0]]
        shape = shape[1], shape[2], shape[0]
    affine[:3, 3] = CENTRE - affine[:3, :3] @ (np.array(shape) - 1) / 2
    grid = Grid.of(shape, affine)
    scan = simulate(grid, gradients, 2, snr=None).scan
    head = ndimage.distance_transform_edt(~scan.mask, grid.voxel_size) <= RIM_MM
    signal = np.zeros((head.sum(), len(gradients)), "f4")
    signal[scan.mask[head]] = scan.signal
    for part in np.array_split(signal, len(signal) // 4096):
        real, imaginary = random.standard_normal((2, *part.shape), "f4") * np.float32(WHITE_MATTER_B0 / SNR)
        np.sqrt((part + real) ** 2 + imaginary**2, out=part)
    with atomic_folder(files.dwi.parent) as scratch:
        write_voxels(scratch / files.dwi.name, signal, head, grid)
        if recipe.odd:
            image = nib.load(scratch / files.dwi.name, mmap=False)
            image.set_data_dtype(np.int16)
            nib.save(image, scratch / files.dwi.name)
        write_fsl(gradients, grid.stored_affine, scratch / "dwi.bval", scratch / "dwi.bvec")
        if files.mask:
            write_image(scratch / files.mask.name, scan.mask, grid)
    print(f"{name}: {grid}, {len(scan.signal):,} in the brain; {gradients}")


def write_atlas(folder: Path) -> None:
    """The simulator's bundles and FA as SMATT's files, on its grid, so that they take as long to read."""
    template, masks = stand_in_images()
    grid = Grid.of(MNI_SHAPE, MNI_AFFINE)
    with atomic_folder(folder) as scratch:
        for name, volume in {"template": template, **{f"{tract}-S-MATT": masks[tract] for tract in masks}}.items():
            values = ndimage.affine_transform(
                volume.data, np.linalg.solve(volume.affine, grid.affine), 0, grid.shape, order=0
            )
            write_image(scratch / f"{name}.nii.gz", values, grid)
        (scratch / "bundles").mkdir()
        shutil.copyfile(scratch / "template.nii.gz", scratch / "bundles/template.nii.gz")
        for name, lines in stand_in_streamlines().items():
            save(Tractogram(lines, affine_to_rasmm=np.eye(4)), scratch / f"bundles/{name}.tck")


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    write_atlas(folder / name) if name == "atlas" else write_scan(name, folder)
