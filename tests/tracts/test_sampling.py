from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.core.sphere import Sphere
from dipy.reconst.shm import CsaOdfModel
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from scipy.spatial.transform import Rotation

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere import healpix, sh
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.extract import extract
from kqfold.tracts.odfs import fit_odfs, log_diffusivities
from kqfold.tracts.registration import Registration
from kqfold.tracts.sampling import MIN_DIFFUSIVITY, sample
from kqfold.tracts.volumes import Volume

GRADIENTS = make_gradients({0: 1, 1000: 60})
ALONG_Z = np.diag([0.3, 0.5, 1.7])


def signal_of(tensors):
    directions = GRADIENTS.directions
    return np.exp(-GRADIENTS.bvals / 1000 * np.einsum("ni,...ij,nj->...n", directions, tensors, directions))


def sample_column(tensors, affine=None):
    """Sample a straight tract that fills a field of tensors (X, Y, 52, 3, 3), which `affine` has moved."""
    affine = np.eye(4) if affine is None else affine
    column = Volume(np.ones(tensors.shape[:3]), np.eye(4))
    dense, mask = signal_of(tensors), column.data > 0
    scan = replace(Scan.of(dense, mask, Grid.of(mask.shape, np.eye(4)), GRADIENTS), grid=SimpleNamespace(affine=affine))
    return sample(scan, tensors[mask], TractAtlas.of("", column, {"column": column}), Registration(affine))


def test_the_mean_is_the_midpoint_of_the_geodesic():
    turn = Rotation.from_euler("x", 50, degrees=True).as_matrix()
    a, b = ALONG_Z, 2 * turn @ ALONG_Z @ turn.T
    root = linalg.sqrtm(a)
    midpoint = root @ linalg.sqrtm(linalg.inv(root) @ b @ linalg.inv(root)) @ root
    means, _ = sample_column(np.broadcast_to(np.stack([a, b])[:, None, None], (2, 1, 52, 3, 3)))
    np.testing.assert_allclose(means, np.broadcast_to(midpoint, (1, 26, 3, 3)), atol=1e-8)


def test_positions_rise_from_the_inferior_end():
    scale = np.exp(np.linspace(0, 1, 52))
    means, _ = sample_column((scale[:, None, None] * ALONG_Z)[None, None])
    np.testing.assert_allclose(means[0, :, 2, 2], 1.7 * np.sqrt(scale[::2] * scale[1::2]))


def test_a_negative_eigenvalue_is_raised():
    means, _ = sample_column(np.broadcast_to(np.diag([-0.2, 0.4, 1.5]), (1, 1, 52, 3, 3)))
    np.testing.assert_allclose(np.linalg.eigvalsh(means[0, 0]), [MIN_DIFFUSIVITY, 0.4, 1.5])


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.tuples(*[st.floats(0.7, 1.4)] * 3))
def test_a_head_that_is_turned_and_of_another_size_gives_the_same(turn, stretch):
    rotation, affine = Rotation.from_rotvec(turn).as_matrix(), np.eye(4)
    affine[:3, :3] = rotation * stretch
    means, odfs = sample_column(np.broadcast_to(rotation @ ALONG_Z @ rotation.T, (1, 1, 52, 3, 3)), affine)
    np.testing.assert_allclose(means[0, 13], ALONG_Z, atol=1e-8)
    np.testing.assert_allclose(
        odfs[0, 13], fit_odfs(*log_diffusivities(signal_of(ALONG_Z)[None], GRADIENTS))[0], atol=2e-3
    )


@pytest.mark.filterwarnings("ignore:The legacy descoteaux07")
def test_odfs_agree_with_dipy(subject):
    scan, directions = subject.scan, healpix.hemisphere()
    signal = scan.signal[::500]
    model = CsaOdfModel(gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions), 8, smooth=0.006)
    odfs = fit_odfs(*log_diffusivities(signal, scan.gradients))
    np.testing.assert_allclose(odfs @ sh.basis(directions).T, model.fit(signal).odf(Sphere(xyz=directions)), atol=1e-4)


@pytest.mark.parametrize(("volumes", "chosen"), [({1000: 30, 2000: 12}, 1), ({1000: 20, 2000: 20}, 2)])
def test_odfs_come_from_the_fullest_shell_then_the_highest(volumes, chosen):
    gradients = make_gradients({0: 25} | volumes)
    _, directions = log_diffusivities(np.ones((1, len(gradients))), gradients)
    np.testing.assert_array_equal(directions, gradients.directions[gradients.shell == chosen])


def test_head_position_does_not_matter_through_real_registration(subject, atlas, extraction):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_euler("xyz", [33, -18, 26], degrees=True).as_matrix()
    motion[:3, 3] = [70, -40, 120]
    scan = subject.scan
    gradients = Gradients.of(scan.gradients.bvals, scan.gradients.directions @ motion[:3, :3].T)
    moved = extract(
        replace(scan, grid=SimpleNamespace(affine=motion @ scan.grid.affine), gradients=gradients), atlas
    ).profiles
    assert moved.covered.all()
    assert np.linalg.eigvalsh(moved.tensors).min() > 0
    np.testing.assert_allclose(moved.tensors, extraction.profiles.tensors, atol=0.03)
    np.testing.assert_allclose(moved.odfs, extraction.profiles.odfs, atol=0.01)


def test_tensors_and_odfs_point_along_their_tract(atlas, extraction):
    course = np.gradient(atlas.mean(atlas.points).reshape(12, 26, 3), axis=1)
    course /= np.linalg.norm(course, axis=-1, keepdims=True)
    directions = healpix.hemisphere()
    principal = np.linalg.eigh(extraction.profiles.tensors)[1][..., -1]
    peaks = directions[(extraction.profiles.odfs @ sh.basis(directions).T).argmax(axis=-1)]
    for found in (principal, peaks):
        assert np.median(np.abs((found * course).sum(axis=-1))) > np.cos(np.radians(15))


def test_a_patient_differs_most_in_the_tract_that_was_changed(subject, atlas, extraction):
    patient = simulate(subject.anatomy.grid, subject.gradients, seed=4, axon_loss={"Right-S1": 0.4})
    rise = extract(patient.scan, atlas).profiles.measures()["rd"] - extraction.profiles.measures()["rd"]
    assert atlas.tracts[rise.mean(axis=1).argmax()] == "Right-S1"


def test_what_is_outside_the_field_of_view_is_nan_and_flagged(subject, atlas, extraction):
    grid, cut = subject.anatomy.grid, 12
    affine = grid.affine.copy()
    affine[2, 3] += cut * grid.voxel_size[2]
    mask = subject.anatomy.mask[:, :, cut:]
    partial = extract(Scan.of(subject.dense[:, :, cut:], mask, Grid.of(mask.shape, affine), subject.gradients), atlas)
    profiles = partial.profiles
    height = atlas.mean(partial.registration.to_scan(atlas.points))[:, 2].reshape(12, 26) - affine[2, 3]
    assert (height < -4).any()
    assert np.isnan(profiles.tensors[height < -4]).all()
    assert profiles.covered[height > 4].all()
    np.testing.assert_array_equal(np.isnan(profiles.odfs).all(axis=-1), ~profiles.covered)
    lacking = (~profiles.covered[0]).sum()
    assert any(f"positions 1-{lacking} of Left-M1" in flag for flag in profiles.flags)
    assert not extraction.profiles.flags
