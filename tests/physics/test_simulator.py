import numpy as np
import pytest
from scipy import stats

from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.signal import TABLE, dispersed
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy, mean_diffusivity, principal_directions

GRADIENTS = make_gradients({0: 2, 1000: 20})


@pytest.fixture(scope="module")
def subject():
    return simulate(brain_grid(3), GRADIENTS, 0, snr=None)


def test_dispersion_equals_an_average_over_sampled_fibres():
    fibres = stats.uniform_direction(3).rvs(200_000, random_state=0)
    weights = np.exp(12 * fibres[:, 2] ** 2)
    table = dispersed(np.array([3000.0]), np.array([2.0]), np.array([0.3]), np.array([12.0]))[0, 0]
    for step in (0, 300, TABLE - 1):
        cosine = step / (TABLE - 1)
        along = fibres @ [np.sqrt(1 - cosine**2), 0, cosine]
        assert table[step] == pytest.approx(np.average(np.exp(-3 * (0.3 + 1.7 * along**2)), weights=weights), rel=0.02)


def test_tissues_diffuse_as_real_ones_do_and_tensors_follow_the_true_fibres(subject):
    anatomy, tensors = subject.anatomy, fit_tensors(subject.scan.signal, GRADIENTS)
    white, grey, fluid = (anatomy.tissues > 0.9).T
    fa, md = fractional_anisotropy(tensors), mean_diffusivity(tensors)
    assert 0.4 < np.median(fa[white]) < 0.65
    assert np.median(fa[grey]) < 0.1
    assert 0.6 < np.median(md[white]) < np.median(md[grey]) < 1.1
    assert np.median(md[fluid]) > 2.5
    single = anatomy.fractions[:, 0] > 0.85
    cosines = np.abs((principal_directions(tensors[single]) * anatomy.directions[single, 0]).sum(1))
    assert np.percentile(cosines, 5) > np.cos(np.radians(5))
    np.testing.assert_allclose(anatomy.tissues.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(anatomy.fractions.sum(1), anatomy.tissues[:, 0], atol=1e-5)


def test_three_tracts_cross_in_the_centrum_semiovale(subject):
    anatomy = subject.anatomy
    near = np.linalg.norm(anatomy.points - [27, -18, 33], axis=1) < 9
    axes = (anatomy.fractions[near, :, None] > 0.12) & (np.abs(anatomy.directions[near]) > 0.8)
    assert axes.any(1).all(1).mean() > 0.2


def test_subjects_differ_and_a_seed_repeats(subject):
    again, other = (simulate(brain_grid(3), GRADIENTS, seed, snr=None) for seed in (0, 1))
    assert np.array_equal(again.dense, subject.dense)
    first, second = (one.scan.unmask(one.anatomy.tissues[:, 0]).ravel() for one in (subject, other))
    assert 0.5 < np.corrcoef(first, second)[0, 1] < 0.9


def test_noise_is_rician_at_the_stated_snr():
    clean, noisy = (simulate(brain_grid(3, 3), GRADIENTS, None, snr) for snr in (None, 20))
    assert stats.kstest(noisy.dense[~noisy.anatomy.mask].ravel(), stats.rayleigh(scale=50).cdf).pvalue > 0.001
    assert (noisy.scan.signal - clean.scan.signal)[:, 0].std() == pytest.approx(50, rel=0.05)


def test_axon_loss_changes_its_bundle_alone(subject):
    patient = simulate(brain_grid(3), GRADIENTS, 0, None, {"Left-M1": 0.3})
    share = subject.anatomy.bundle_fraction("Left-M1")
    before, after = (fractional_anisotropy(fit_tensors(one.scan.signal, GRADIENTS)) for one in (subject, patient))
    assert (after - before)[share > 0.5].mean() < -0.03
    assert np.array_equal(patient.scan.signal[share == 0], subject.scan.signal[share == 0])
