import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from kqfold.tracts.registration import Registration, register
from kqfold.tracts.volumes import Volume


def errors(registration, subject, fa, where=True):
    """Distances in mm from the simulator's own map, over white matter."""
    anatomy = subject.anatomy
    chosen = (anatomy.tissues[:, 0] > 0.5) & where
    return np.linalg.norm(registration.to_scan(anatomy.points[chosen]) - fa.points(anatomy.mask)[chosen], axis=1)


def test_the_true_deformation_is_recovered_and_the_warp_helps(subject, extraction):
    warped, affine = (
        np.median(errors(each, subject, extraction.fa))
        for each in (extraction.registration, Registration(extraction.registration.affine))
    )
    assert extraction.quality.failure is None
    assert warped < 0.7 * subject.anatomy.grid.voxel_size[0]
    assert warped < 0.9 * affine


def test_the_result_is_the_same_on_any_number_of_threads(subject, atlas, extraction, monkeypatch):
    monkeypatch.setattr("kqfold.threads.available", lambda: 3)
    registration, quality = register(extraction.fa, subject.anatomy.mask, atlas.template)
    assert quality == extraction.quality
    np.testing.assert_array_equal(registration.to_scan(atlas.points), extraction.registration.to_scan(atlas.points))


@pytest.mark.parametrize("kept", [np.s_[:, :, 16:], np.s_[:, :, :22], np.s_[:28]], ids=["top", "bottom", "left"])
def test_a_cut_off_brain_is_not_stretched_to_fit(subject, atlas, extraction, kept):
    mask = np.zeros_like(subject.anatomy.mask)
    mask[kept] = subject.anatomy.mask[kept]
    registration, quality = register(Volume(extraction.fa.data * mask, extraction.fa.affine), mask, atlas.template)
    assert quality.failure is None
    assert quality.overlap < 0.9
    assert np.median(errors(registration, subject, extraction.fa, mask[subject.anatomy.mask])) < 4


def noise(fa, mask):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=mask.shape), 1)
    return Volume(np.clip(0.3 + 0.15 * field / field.std(), 0, 1) * mask, fa.affine), mask


def upside_down(fa, mask):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("y", 180, degrees=True).as_matrix()
    return Volume(fa.data, turn @ fa.affine), mask


def slab(fa, mask):
    return Volume(fa.data[:, :, 20:25], fa.affine), mask[:, :, 20:25]


def featureless(fa, mask):
    return Volume(0 * fa.data, fa.affine), mask


def one_voxel(fa, mask):
    return fa, fa.data == fa.data.max()


def in_metres(fa, mask):
    return Volume(fa.data, np.diag([1e-3, 1e-3, 1e-3, 1]) @ fa.affine), mask


def in_tenths_of_a_millimetre(fa, mask):
    return Volume(fa.data, np.diag([10, 10, 10, 1]) @ fa.affine), mask


@pytest.mark.parametrize(
    "spoil", [noise, upside_down, slab, featureless, one_voxel, in_metres, in_tenths_of_a_millimetre]
)
def test_a_scan_that_cannot_register_says_so(subject, atlas, extraction, spoil):
    assert register(*spoil(extraction.fa, subject.anatomy.mask), atlas.template)[1].failure
