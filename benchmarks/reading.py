"""Time reading, checking and writing a simulated scan of HCP's size, beside nibabel.

The scan is a coarse subject enlarged to 1.25 mm, with fresh noise in the brain and zeros around it.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from kqfold.data.files import ScanFiles
from kqfold.data.gradients import write_fsl
from kqfold.data.grid import Grid
from kqfold.data.images import write_image, write_volumes, write_voxels
from kqfold.data.read import read_scan
from kqfold.physics.quality import measure_quality
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate

SHAPE = (145, 174, 145)


def write_subject(folder: Path) -> ScanFiles:
    gradients = make_gradients({0: 18, 1000: 90, 2000: 90, 3000: 90})
    subject = simulate(brain_grid(3), gradients, 0, snr=None)
    grid = Grid.of(SHAPE, np.diag([-1.25, 1.25, 1.25, 1]))
    sources = [
        np.clip((np.arange(n) - n / 2) * 1.25 / 3 + m / 2, 0, m - 1).astype(int)
        for n, m in zip(SHAPE, subject.dense.shape[:3], strict=True)
    ]
    mask = ndimage.binary_erosion(subject.anatomy.mask[np.ix_(*sources)])
    voxels = tuple(source[index] for source, index in zip(sources, np.nonzero(mask), strict=True))
    random = np.random.default_rng(0)

    def volume(index: int) -> np.ndarray:
        values = np.zeros(SHAPE, "f4")
        values[mask] = np.abs(subject.dense[..., index][voxels] + 30 * random.standard_normal(len(voxels[0]), "f4"))
        return values

    write_volumes(folder / "data.nii.gz", map(volume, range(288)), 288, grid)
    write_fsl(gradients, grid.stored_affine, folder / "bvals", folder / "bvecs")
    write_image(folder / "mask.nii.gz", mask, grid)
    return ScanFiles(dwi=folder / "data.nii.gz", mask=folder / "mask.nii.gz")


def timed(name, function, *arguments, **options):
    start, processor = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    wall, used = time.perf_counter() - start, time.process_time() - processor
    print(f"{name}: {wall:.1f} s ({used:.1f} s of CPU), peak so far {peak:.1f} GB")
    return result


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = write_subject(folder)
        timed("read_scan, making the mask", read_scan, ScanFiles(dwi=files.dwi))
        scan = timed("read_scan, given the mask", read_scan, files)
        print(f"{len(scan.signal):,} voxels, {files.dwi.stat().st_size / 1e9:.2f} GB on disk")
        timed("measure_quality", measure_quality, scan)
        fods, mask, grid = scan.signal[:, :45].copy(), scan.mask, scan.grid
        timed("write_voxels, 45 volumes", write_voxels, folder / "ours.nii.gz", fods, mask, grid)
        timed(
            "nibabel, writing the same",
            nib.Nifti1Image(scan.unmask(fods), grid.affine).to_filename,
            folder / "theirs.nii.gz",
        )
        del scan
        timed("nibabel, reading and masking", lambda: nib.load(files.dwi).get_fdata(dtype="f4")[grid.to_stored(mask)])


if __name__ == "__main__":
    main()
