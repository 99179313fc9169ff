"""Write the T1- and T2-weighted images of one simulated subject."""

from pathlib import Path

from kqfold.data.images import write_image
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.structural import structural_images
from kqfold.sources.simulated import SimulatedCohort


def simulate_structural(cohort: SimulatedCohort, name: str, number: int, t1w: Path, t2w: Path) -> None:
    grid = brain_grid(cohort.voxel, cohort.slices)
    for path, image in zip((t1w, t2w), structural_images(grid, cohort.seed_of(name, number)), strict=True):
        write_image(path, image, grid)
