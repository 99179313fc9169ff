import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kqfold.methods.fod.kqnet.fibres import with_fibre_peaks
from kqfold.metrics.fod import acc
from kqfold.physics.simulator.compartments import fibre_series
from kqfold.sphere import healpix, sh
from kqfold.sphere.peaks import fibre_directions

GRID = sh.basis(healpix.hemisphere())


def logits_of(axes):
    """A series that is high near each of the axes, and low elsewhere."""
    cosines = np.abs(healpix.hemisphere() @ axes.T).max(1)
    return np.linalg.lstsq(GRID, 9 * cosines**16 - 6)[0][None]


def fibres_of(fods):
    found = fibre_directions(fods)[0]
    return found[found.any(1)]


@given(st.integers(0, 1000))
def test_any_series_becomes_non_negative_and_keeps_its_density(seed):
    fods, logits = np.random.default_rng(seed).normal(size=(2, 8, 45))
    fods[:, 0] *= 3
    result = with_fibre_peaks(fods, 3 * logits)
    assert (result @ GRID.T).min() > -1e-5
    np.testing.assert_allclose(result[:, 0], fods[:, 0].clip(0), rtol=1e-6)


@given(st.integers(0, 1000))
def test_a_probable_shoulder_becomes_a_peak_and_an_improbable_peak_goes(seed):
    first, side, third = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    axes = np.array([first, np.cos(np.radians(55)) * first + np.sin(np.radians(55)) * side])
    fods = 0.2 * ([0.6, 0.25] @ fibre_series(axes, 0.07) + 0.08 * fibre_series(third[None], 0.03))
    assert np.abs(fibres_of(fods) @ axes[1]).max() < np.cos(np.radians(30))
    assert np.abs(fibres_of(fods) @ third).max() > 0.99

    result = with_fibre_peaks(fods, logits_of(axes))
    assert len(fibres_of(result)) == 2
    assert (np.abs(fibres_of(result) @ axes.T).max(0) > np.cos(np.radians(15))).all()
    assert acc(fods, result) > 0.93
    assert acc(fods, with_fibre_peaks(fods, logits_of(axes), strength=0)) > 0.999
