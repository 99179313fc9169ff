import nibabel as nib
import numpy as np
import pytest

from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.extract import extract
from kqfold.tracts.stand_in import NAME, stand_in_images


@pytest.fixture(scope="session")
def images():
    return stand_in_images()


@pytest.fixture(scope="session")
def atlas(images):
    return TractAtlas.of(NAME, *images)


@pytest.fixture(scope="session")
def subject():
    return simulate(brain_grid(4.0), make_gradients({0: 1, 1000: 20}), seed=4)


@pytest.fixture(scope="session")
def extraction(subject, atlas):
    return extract(subject.scan, atlas)


@pytest.fixture(scope="session")
def atlas_files(images, tmp_path_factory):
    """The stand-in laid out as SMATT's archive is, with an FA x 10000 template."""
    folder = tmp_path_factory.mktemp("atlas")
    (folder / "SMATT_website").mkdir()
    template, masks = images
    for tract, mask in masks.items():
        nib.Nifti1Image(mask.data.astype(np.uint8), mask.affine).to_filename(
            folder / f"SMATT_website/{tract}-S-MATT.nii"
        )
    nib.Nifti1Image((1e4 * template.data).astype(np.int16), template.affine).to_filename(folder / "fa.nii")
    return folder, folder / "fa.nii"
