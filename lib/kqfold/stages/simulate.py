"""Write one simulated subject's diffusion scan, and its T1- and T2-weighted images."""

from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import write_image, write_voxels
from kqfold.data.read import read_header
from kqfold.data.write import write_scan
from kqfold.outputs import OutputFolder
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.structural import structural_images
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import write_sidecar
from kqfold.sources.simulated import SimulatedCohort, is_patient

DROPOUT_SIGNAL = 0.3  # what is left of a slice that a sudden movement spoils


def simulate_subject(
    cohort: SimulatedCohort, name: str, number: int, like: tuple[ScanFiles, Reading] | None, dwi: Path
) -> None:
    """Write the scan, its mask and its true fibres (as `sh2peaks` lays them out, each as long as its fraction)."""
    gradients = read_header(*like)[1] if like else make_gradients(cohort.protocol)
    disease = cohort.disease if is_patient(number) else None
    loss = dict.fromkeys(disease.bundles, disease.axon_loss) if disease else None
    grid = brain_grid(cohort.voxel, cohort.slices)
    subject = simulate(grid, gradients, cohort.seed_of(name, number), cohort.snr, loss)
    stem, anatomy = str(dwi).removesuffix("_dwi.nii.gz"), subject.anatomy
    write_scan(Path(f"{stem}_dwi"), subject.dense, grid, gradients)
    write_image(Path(f"{stem}_mask.nii.gz"), anatomy.mask, grid)
    fibres = anatomy.directions * anatomy.fractions[..., None]
    write_voxels(Path(f"{stem}_desc-true_peaks.nii.gz"), fibres.reshape(len(fibres), -1), anatomy.mask, grid)
    write_sidecar(Path(f"{stem}_dwi.json"), like[0].paths() if like else [], cohort, Simulated=True, AxonLoss=loss)


def simulate_scan(cohort: SimulatedCohort, out: Path, dropout: bool = False) -> None:
    """`kqfold simulate`: one healthy scan as a converter would leave it, perhaps with one dark slice."""
    output = OutputFolder(out, ("dwi.nii.gz", "dwi.bval", "dwi.bvec", "dwi.json"), [])
    grid, gradients = brain_grid(cohort.voxel), make_gradients(cohort.protocol)
    dense = simulate(grid, gradients, cohort.seed, cohort.snr).dense
    if dropout:
        dense[:, :, grid.shape[2] // 2, -1] *= DROPOUT_SIGNAL
    with output.writing() as scratch:
        write_scan(scratch / "dwi", dense, grid, gradients)
        write_sidecar(scratch / "dwi.json", [], cohort, Simulated=True)


def simulate_structural(cohort: SimulatedCohort, name: str, number: int, t1w: Path, t2w: Path) -> None:
    """Write the T1- and T2-weighted images of subject `number` of the cohort called `name`."""
    grid = brain_grid(cohort.voxel, cohort.slices)
    for path, image in zip((t1w, t2w), structural_images(grid, cohort.seed_of(name, number)), strict=True):
        write_image(path, image, grid)
