import numpy as np
import pytest
from scipy import ndimage

from kqfold.data.masking import brain_mask
from kqfold.data.read import read_dense, read_mask
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.fixture(scope="module")
def head():
    """Six directions of a simulated brain in a scalp, under a coil that dims the centre to a third."""
    subject = simulate(brain_grid(3), make_gradients({0: 1, 1000: 6}), None, snr=None)
    dense, brain = np.pad(subject.dense, [(6, 6)] * 3 + [(0, 0)]), np.pad(subject.anatomy.mask, 6)
    outside = ndimage.distance_transform_edt(~brain, 3)
    scalp = (outside > 6) & (outside <= 12)
    dense[scalp] = 0.7 * np.median(dense[brain], axis=0)
    depth = ndimage.distance_transform_edt(brain, 3)
    dense *= (1 - 2 / 3 * depth / depth.max())[..., None]
    noise = np.random.default_rng(0).normal(0, 20, (2, *dense.shape))
    dense = np.hypot(dense + noise[0], noise[1])
    return dense[..., 0], dense[..., 1:].mean(-1), brain, scalp, depth > 6


@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, :, 32:33], np.s_[:, :, 30:33], np.s_[22:26]])
def test_the_mask_holds_the_deep_brain_and_no_scalp(head, part):
    b0, weighted, brain, scalp, deep = (array[part] for array in head)
    mask = brain_mask(b0, weighted, np.full(3, 3.0))
    assert mask[deep].all()
    assert not mask[scalp].any()
    assert dice(mask, brain) > 0.97


def test_gain_plays_no_part(head):
    b0, weighted = head[0][:, :, 30:33], head[1][:, :, 30:33]
    masks = [brain_mask(b0 * gain, weighted * gain, np.full(3, 3.0)) for gain in (2.0**-60, 2.0**60)]
    np.testing.assert_array_equal(*masks)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 3, 1), (9, 9, 9)])
@pytest.mark.parametrize("size", [0.1, 2.0, 10.0])
def test_images_that_are_all_tissue_or_all_empty(shape, size):
    assert brain_mask(np.ones(shape), np.ones(shape), np.full(3, size)).all()
    assert not brain_mask(np.zeros(shape), np.zeros(shape), np.full(3, size)).any()


@pytest.mark.parametrize("name", ["dir32", "ortho", "oblique", "sagittal"])
def test_real_masks_are_one_solid_brain_even_from_six_directions(real_scans, name):
    files, scan = real_scans[name]
    assert 1200 < scan.mask.sum() * scan.grid.voxel_size.prod() / 1000 < 1500  # ml
    assert ndimage.label(scan.mask)[1] == 1
    offsets = (np.indices(scan.mask.shape).T - np.argwhere(scan.mask).mean(0) - [0, 0, 15] / scan.grid.voxel_size).T
    assert scan.mask[np.linalg.norm(offsets.T * scan.grid.voxel_size, axis=-1).T < 25].all()  # the deep brain
    dense = read_dense(files)
    assert dice(scan.mask, brain_mask(dense[..., 0], dense[..., 1:7].mean(-1), scan.grid.voxel_size)) > 0.98


def test_the_mask_of_two_real_slices_agrees_with_their_published_one(real_scans, real_data):
    scan = real_scans["slices"][1]
    assert dice(scan.mask, read_mask(real_data / "prisma/slices_mask.nii.gz", scan.grid)[0]) > 0.95
