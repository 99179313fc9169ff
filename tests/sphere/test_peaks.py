import subprocess

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from kqfold.physics.csd import msmt_csd
from kqfold.physics.responses import estimate_responses
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere import healpix, sh
from kqfold.sphere.peaks import find_peaks

TAPER = np.exp(-0.03 * sh.degrees() * (sh.degrees() + 1))


@pytest.fixture(scope="module")
def fods():
    scan = simulate(brain_grid(4, 1), make_gradients({0: 4, 1000: 30, 2500: 60}), 0).scan
    return msmt_csd(scan.signal, scan.gradients, estimate_responses(scan))[:, :45]


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(-20, 20))
def test_perpendicular_lobes_are_found_in_order(rotation, exponent):
    """By symmetry, each of them peaks exactly on its axis."""
    axes = Rotation.from_rotvec(rotation).as_matrix()
    fod = 10**exponent * np.array([1, 0.7, 0.4]) @ sh.basis(axes) * TAPER
    directions, amplitudes = find_peaks(fod[None], 3)
    assert np.linalg.norm(np.cross(directions[0], axes), axis=1).max() < 1e-4
    assert np.allclose(amplitudes[0], sh.basis(axes) @ fod, rtol=1e-5, atol=0)


def test_peaks_are_distinct_local_maxima_and_the_first_is_global(fods):
    directions, amplitudes = find_peaks(fods)
    present = amplitudes > 0
    assert (np.diff(amplitudes) <= 0).all()
    assert np.allclose(np.linalg.norm(directions, axis=-1), present, atol=1e-6)
    assert np.abs(np.triu(directions @ directions.mT, 1)).max() < np.cos(np.radians(2))
    assert ((fods @ sh.basis(healpix.hemisphere(32)).T).max(axis=1) < amplitudes[:, 0] * 1.001 + 1e-7).all()
    nearby = directions[present][:, None] + np.random.default_rng(0).normal(0, 0.003, (8, 3))
    nearby /= np.linalg.norm(nearby, axis=-1, keepdims=True)
    heights = np.einsum("pkc,pc->pk", sh.basis(nearby), fods[np.nonzero(present)[0]])
    assert (heights.max(axis=1) < amplitudes[present] * 1.00001).all()


def test_fods_without_peaks_give_zeros():
    unit = np.eye(45)
    directions, amplitudes = find_peaks(np.array([0 * unit[0], unit[0], np.nan * unit[3], unit[3] - 10 * unit[0]]))
    assert not directions.any()
    assert not amplitudes.any()
    assert find_peaks(np.zeros((0, 45)), 2)[0].shape == (0, 2, 3)


def test_peaks_are_those_of_sh2peaks(mrtrix, fods, tmp_path):
    nib.save(nib.Nifti1Image(fods[:, None, None], np.eye(4)), tmp_path / "fod.nii")
    subprocess.run(["sh2peaks", "fod.nii", "peaks.nii", "-num", "4", "-nthreads", "0"], cwd=tmp_path, check=True)
    theirs = np.nan_to_num(nib.load(tmp_path / "peaks.nii").get_fdata()).reshape(-1, 4, 3)
    directions, amplitudes = find_peaks(fods)
    ours = directions * amplitudes[..., None]
    for these, those in ((ours, theirs), (theirs, ours)):
        size = np.linalg.norm(these, axis=-1)
        distance = np.linalg.norm(these[:, :, None] - np.hstack([those, -those])[:, None], axis=-1).min(axis=2)
        assert (size > 0.05).sum() > len(fods)
        assert np.mean((distance < 0.005 * size)[size > 0.05]) > 0.99
