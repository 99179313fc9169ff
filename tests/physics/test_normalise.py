from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.errors import InputError
from kqfold.physics.csd import CSF, GM, msmt_csd
from kqfold.physics.mrtrix import run
from kqfold.physics.normalise import FULL_VOXEL, intensity_field
from kqfold.physics.responses import estimate_responses, mean_responses
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate

GRADIENTS = make_gradients({0: 4, 1000: 20, 2500: 36})
BUNDLE = "callosum-lateral"


def bias(mask):
    """Gain, and a field that varies about twofold and is no polynomial."""
    x, y, z = (np.argwhere(mask) / mask.shape * 2 - 1).T
    return 3 * np.exp(0.3 * x - 0.25 * y**2 + 0.15 * np.sin(2 * y + x) + 0.1 * z).astype("f4")


def fibre_densities(*scans):
    """The whole chain, for a cohort."""
    responses = mean_responses([estimate_responses(scan) for scan in scans])
    tissues = [msmt_csd(scan.signal, scan.gradients, responses) for scan in scans]
    return [t[:, 0] / intensity_field(t, scan.mask) for t, scan in zip(tissues, scans, strict=True)]


def mixtures(shape, balance=(1, 1, 1)):
    tissues = np.zeros((np.prod(shape), 47), "f4")
    tissues[:, [0, GM, CSF]] = FULL_VOXEL * np.random.default_rng(0).dirichlet([0.4] * 3, len(tissues)) / balance
    return tissues, np.ones(shape, bool)


@pytest.fixture(scope="module", params=[(6, None), (3, 1), (3, 3)], ids=["whole brain", "one slice", "three slices"])
def subject(request):
    return simulate(brain_grid(*request.param), GRADIENTS, 1)


def test_gain_and_bias_leave_fibre_density_as_it_was(subject):
    scan, white = subject.scan, subject.anatomy.tissues[:, 0] > 0.5
    clean, biased = fibre_densities(scan, replace(scan, signal=scan.signal * bias(scan.mask)[:, None]))
    assert np.abs(biased[white] / clean[white] - 1).max() < 0.01
    # Nor does the biased scan move the others' densities, through the mean responses.
    assert np.abs(clean[white] / fibre_densities(scan)[0][white] - 1).max() < 0.01


def test_a_bundles_loss_is_not_normalised_away(subject):
    healthy = subject.scan
    ill = simulate(healthy.grid, GRADIENTS, 1, axon_loss={BUNDLE: 0.4}).scan
    share = subject.anatomy.bundle_fraction(BUNDLE)
    inside, outside = share > 0.5, (share == 0) & (subject.anatomy.tissues[:, 0] > 0.5)
    responses = estimate_responses(healthy)
    before, after = (msmt_csd(scan.signal[inside], GRADIENTS, responses)[:, 0] for scan in (healthy, ill))
    loss = 1 - np.median(after / before)
    before, after = fibre_densities(healthy, replace(ill, signal=ill.signal * bias(ill.mask)[:, None]))
    assert loss > 0.1
    # The bundle fills an eighth of a slab, and a smooth field follows a little of so wide a change.
    assert 1 - np.median(after[inside] / before[inside]) > (0.85 if healthy.mask.shape[2] > 3 else 0.7) * loss
    assert np.median(after[outside] / before[outside]) == pytest.approx(1, abs=0.02)


def test_an_aliased_short_scan_gets_a_moderate_field(subject):
    volumes, shape = np.r_[0, 4:10], subject.dense.shape
    radius = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape[:2]), indexing="ij"))
    kept = np.random.default_rng(0).random(radius.shape) <= (1 - radius / 0.71) ** 2
    spectrum = np.fft.fft2(subject.dense[..., volumes], axes=(0, 1)) * kept[..., None, None]
    scan = subject.scan
    signal = np.fft.ifft2(spectrum, axes=(0, 1)).real[scan.mask]
    field = intensity_field(msmt_csd(signal, GRADIENTS.select(volumes), estimate_responses(scan)), scan.mask)
    assert 0.5 < field.min() < field.max() < 1.5


@given(st.floats(-5, 5), st.floats(-1, 1), st.floats(0.6, 1.6), st.sampled_from([(24, 24, 1), (24, 22, 3)]))
def test_a_known_field_is_found_whatever_the_tissues_balance(level, curve, factor, shape):
    tissues, mask = mixtures(shape, (factor, 1, 1 / factor))
    x, y, _ = (np.argwhere(mask) / shape * 2 - 1).T
    field = np.exp(level + curve * (x**2 + x * y - y**3))
    assert np.allclose(intensity_field(tissues * field[:, None], mask), field, rtol=0.02)


def test_lesions_and_bad_voxels_stay_out_of_the_field():
    tissues, mask = mixtures((40, 40, 2))
    tissues[np.linalg.norm(np.argwhere(mask) - [14, 22, 0], axis=1) < 7] *= 0.7
    tissues[::50], tissues[1::50], tissues[2::50], tissues[3::50, 0] = 0, np.nan, -1, 1e6
    assert np.allclose(intensity_field(tissues, mask), 1, atol=0.01)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 1), (21, 21, 1)])
def test_a_patch_of_one_tissue_gives_its_gain(shape):
    tissues = np.zeros((np.prod(shape), 47))
    tissues[:, 0] = 5 * FULL_VOXEL
    assert np.allclose(intensity_field(tissues, np.ones(shape, bool)), 5)


def test_no_tissue_is_refused():
    with pytest.raises(InputError, match="No voxel"):
        intensity_field(np.zeros((8, 47)), np.ones((2, 2, 2), bool))


def test_field_is_close_to_mtnormalises(mrtrix, tmp_path):
    scan = simulate(brain_grid(6), GRADIENTS, 2).scan
    tissues = msmt_csd(scan.signal * bias(scan.mask)[:, None], GRADIENTS, estimate_responses(scan))
    images = {"wm": tissues[:, :45], "gm": tissues[:, GM], "csf": tissues[:, CSF], "mask": np.ones(len(tissues), "u1")}
    for name, values in images.items():
        nib.save(nib.Nifti1Image(scan.unmask(values), scan.grid.affine), tmp_path / f"{name}.nii")
    pairs = [f"{tissue}{suffix}.nii" for tissue in ("wm", "gm", "csf") for suffix in ("", "_out")]
    run(["mtnormalise", *pairs, "-mask", "mask.nii", "-check_norm", "field.nii"], tmp_path)
    ratio = intensity_field(tissues, scan.mask) / nib.load(tmp_path / "field.nii").get_fdata()[scan.mask]
    assert np.quantile(np.abs(ratio - 1), 0.95) < 0.03
