import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.spatial.transform import Rotation

from kqfold.data.files import ScanFiles
from kqfold.data.gradients import Gradients
from kqfold.data.read import read_scan
from kqfold.errors import InputError
from kqfold.physics.csd import CSF, GM, forward_matrix, msmt_csd, nonnegative
from kqfold.physics.mrtrix import run
from kqfold.physics.responses import Responses, estimate_responses
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sphere import healpix, sh

GRID = sh.basis(healpix.hemisphere())
SHELLS = np.array([0.0, 1000, 2000, 3000])
ZONAL = [0, 3, 10, 21, 36]
FULL = make_gradients({0: 4, 1000: 30, 2000: 45, 3000: 45})
TABLES = [
    FULL,
    make_gradients({0: 1, 1000: 6}),
    make_gradients({0: 1, 2000: 20}),
    make_gradients({0: 1, 1000: 2, 2000: 3, 3000: 4}),
    make_gradients({0: 2, 1000: 15, 3000: 30}),
    make_gradients({1000: 20, 2000: 20, 3000: 20}),
]


def fibre(bvals, cosines):
    return np.exp(-bvals * (0.3e-3 + 1.4e-3 * cosines**2))


def tensor_responses():
    points = healpix.hemisphere()
    wm = np.linalg.lstsq(GRID[:, ZONAL], fibre(SHELLS, points[:, 2:]), rcond=None)[0].T
    unit = np.sqrt(4 * np.pi)
    return Responses(SHELLS, wm, 1.4 * unit * np.exp(-0.9e-3 * SHELLS), 3 * unit * np.exp(-3e-3 * SHELLS))


RESPONSES = tensor_responses()


def voxels(gradients, count, noise, seed=0):
    """Two fibres, GM and CSF, many voxels nearly pure, with Gaussian noise that makes some samples negative."""
    random = np.random.default_rng(seed)
    axes = Rotation.random(2 * count, rng=random).apply([0, 0, 1]).reshape(count, 2, 3)
    shares = random.dirichlet([0.3] * 4, count)
    b = gradients.bvals
    signal = np.einsum("vf,vfn->vn", shares[:, :2], fibre(b, axes @ gradients.directions.T))
    signal += shares[:, 2:] @ [1.4 * np.exp(-0.9e-3 * b), 3 * np.exp(-3e-3 * b)]
    return (signal + noise * random.normal(size=signal.shape)).astype("f4")


def dual_solution(y, model):
    """The problem that dwi2fod states, solved by Lawson and Hanson's NNLS on its whitened dual."""
    limits = np.eye(len(GRID) + model.shape[1] - 45, model.shape[1], 45 - len(GRID))
    limits[: len(GRID), :45] = GRID
    normal = model.T @ model
    root = np.linalg.cholesky(normal + 1e-10 * normal.diagonal().max() * np.eye(len(normal)))
    rows = np.linalg.solve(root, limits.T)
    rows /= np.linalg.norm(rows, axis=0)
    free = np.linalg.solve(root, model.T @ y)
    stacked = np.r_[rows, 1e-5 * np.eye(len(limits))]
    multipliers = nnls(stacked, np.r_[-free, np.zeros(len(limits))], maxiter=50_000)[0]
    return np.linalg.solve(root.T, free + rows @ multipliers)


def relative(found, expected):
    return np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


@pytest.mark.parametrize("gradients", TABLES, ids=str)
@pytest.mark.parametrize("noise", [0, 0.03, 0.3])
def test_solution_is_that_of_an_independent_solver(gradients, noise):
    signal = voxels(gradients, 6, noise)
    columns = [c for c in range(47) if c != GM or (gradients.counts > 0).sum() > 2]
    model = forward_matrix(gradients, RESPONSES)[:, columns]
    expected = np.array([dual_solution(y, model) for y in signal])
    assert relative(msmt_csd(signal, gradients, RESPONSES)[:, columns], expected).max() < 1e-4


@given(st.sampled_from(TABLES), st.floats(0, 1), st.integers(0, 2**16))
def test_no_voxel_diverges(gradients, noise, seed):
    signal = voxels(gradients, 200, noise, seed)
    tissues = msmt_csd(signal, gradients, RESPONSES)
    # Zero is feasible, so the fit can be no worse than it.
    residual = signal - tissues @ forward_matrix(gradients, RESPONSES).T
    assert (np.linalg.norm(residual, axis=1) <= 1.0001 * np.linalg.norm(signal, axis=1)).all()
    largest = np.abs(signal).max(axis=1, keepdims=True)
    assert (np.abs(tissues) < 10 * largest).all()
    assert (tissues[:, :45] @ GRID.T > -0.01 * largest).all()


def test_pure_tissues_are_recovered():
    axis = np.array([0.6, 0, 0.8])
    b = FULL.bvals
    signal = np.array([fibre(b, FULL.directions @ axis), 1.4 * np.exp(-0.9e-3 * b), 3 * np.exp(-3e-3 * b)])
    tissues = msmt_csd(signal, FULL, RESPONSES)
    assert np.allclose(tissues[:, [0, GM, CSF]] * np.sqrt(4 * np.pi), np.eye(3), atol=0.15)
    assert abs(healpix.hemisphere()[(GRID @ tissues[0, :45]).argmax()] @ axis) > 0.995


@given(st.floats(-12, 12))
def test_intensity_scale_passes_through(exponent):
    signal = voxels(FULL, 10, 0.03)
    scaled = msmt_csd(signal * 10**exponent, FULL, RESPONSES).astype(float) / 10**exponent
    assert relative(scaled, msmt_csd(signal, FULL, RESPONSES)).max() < 1e-4


def test_result_depends_on_neither_threads_nor_other_voxels(monkeypatch):
    signal = voxels(FULL, 1500, 0.03)
    order = np.random.default_rng(0).permutation(len(signal))
    monkeypatch.setattr("kqfold.threads.available", lambda: 1)
    alone = msmt_csd(signal, FULL, RESPONSES)
    monkeypatch.setattr("kqfold.threads.available", lambda: 3)
    assert np.array_equal(msmt_csd(signal[order], FULL, RESPONSES), alone[order])


def test_bad_voxels_give_zeros_and_leave_the_rest_alone():
    signal = voxels(FULL, 12, 0.03)
    clean = msmt_csd(signal, FULL, RESPONSES)
    signal[0, 3], signal[1, 5], signal[2], signal[3] = np.nan, np.inf, 0, -1
    tissues = msmt_csd(signal, FULL, RESPONSES)
    assert np.abs(tissues[:4]).max() < 1e-3
    assert np.array_equal(tissues[4:], clean[4:])
    assert msmt_csd(signal[:0], FULL, RESPONSES).shape == (0, 47)


def test_one_shell_gets_two_tissues():
    tissues = msmt_csd(voxels(TABLES[2], 20, 0.03), TABLES[2], RESPONSES)
    assert not tissues[:, GM].any()
    assert tissues[:, CSF].max() > 0.1


def test_scans_that_cannot_be_deconvolved_are_refused():
    with pytest.raises(InputError, match="weighted shell"):
        msmt_csd(np.ones((1, 3)), Gradients.of([0] * 3, np.zeros((3, 3))), RESPONSES)
    with pytest.raises(InputError, match="b=1500"):
        msmt_csd(np.ones((1, 7)), make_gradients({0: 1, 1500: 6}), RESPONSES)


@given(st.integers(0, 2**16))
def test_nonnegative_is_the_projection(seed):
    fods = np.random.default_rng(seed).normal(size=(3, 45)) + np.outer([0, 10, 50], np.eye(45)[0])
    expected = [fod + GRID.T @ nnls(GRID.T, -fod, maxiter=50_000)[0] for fod in fods]
    assert np.allclose(nonnegative(fods), expected, atol=2e-3)
    assert (nonnegative(fods) @ GRID.T).min() > -1e-5


def test_forward_matrix_predicts_what_mrtrix_does(mrtrix, tmp_path):
    signal = voxels(FULL, 8, 0.03).reshape(2, 2, 2, -1)
    nib.save(nib.Nifti1Image(signal, np.eye(4)), tmp_path / "dwi.nii")
    np.savetxt(tmp_path / "grad.b", np.c_[FULL.directions, FULL.bvals])
    RESPONSES.write(tmp_path)
    pairs = [name for tissue in ("wm", "gm", "csf") for name in (f"{tissue}_response.txt", f"{tissue}.nii")]
    run(["dwi2fod", "msmt_csd", "dwi.nii", *pairs, "-grad", "grad.b", "-predicted_signal", "fit.nii"], tmp_path)
    *tissues, fit = (nib.load(tmp_path / name).get_fdata().reshape(8, -1) for name in [*pairs[1::2], "fit.nii"])
    assert np.allclose(np.hstack(tissues) @ forward_matrix(FULL, RESPONSES).T, fit, atol=1e-3)


@pytest.mark.parametrize(("lmax", "gm"), [(8, RESPONSES.gm), (8, None), (4, RESPONSES.gm)], ids=["3", "2", "lmax4"])
def test_back_ends_agree(mrtrix, lmax, gm):
    responses = Responses(SHELLS, RESPONSES.wm[:, : lmax // 2 + 1], gm, RESPONSES.csf)
    signal = voxels(FULL, 30, 0.03)
    signal[0, 0] = np.nan
    theirs = msmt_csd(signal, FULL, responses, "mrtrix")
    assert not theirs[0].any()
    assert relative(msmt_csd(signal, FULL, responses)[1:], theirs[1:]).max() < 1e-3


@pytest.mark.parametrize("gradients", TABLES[1:], ids=str)
def test_mrtrix_back_end_uses_every_volume_of_a_short_scan(mrtrix, gradients):
    """dwi2fod by itself drops or refuses such small shells. It stops short of the optimum here, hence the margin."""
    signal = voxels(gradients, 20, 0.01)
    theirs = msmt_csd(signal, gradients, RESPONSES, "mrtrix")
    assert np.median(relative(theirs, msmt_csd(signal, gradients, RESPONSES))) < 0.02


def test_missing_or_failing_mrtrix_is_explained(mrtrix, monkeypatch, tmp_path):
    with pytest.raises(InputError, match=r"mrinfo failed.*absent\.nii") as caught:
        run(["mrinfo", "absent.nii"], tmp_path)
    assert "\x1b" not in str(caught.value)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="dwi2fod, which is not on PATH"):
        msmt_csd(voxels(FULL, 1, 0), FULL, RESPONSES, "mrtrix")


def test_real_scan_agrees_with_mrtrix(mrtrix, real_data):
    folder = real_data / "prisma"
    scan = read_scan(ScanFiles(dwi=folder / "slices_dwi.nii.gz", mask=folder / "slices_mask.nii.gz"))
    responses = estimate_responses(scan, "mrtrix")
    theirs = msmt_csd(scan.signal, scan.gradients, responses, "mrtrix")
    assert np.mean(relative(msmt_csd(scan.signal, scan.gradients, responses), theirs) < 1e-3) >= 0.999

    white = theirs[:, 0] > 0.2
    a, b = msmt_csd(scan.signal[white], scan.gradients, estimate_responses(scan))[:, 1:45], theirs[white, 1:45]
    assert np.median((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)) >= 0.98
