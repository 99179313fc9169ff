import numpy as np
import pytest

from kqfold.metrics.signal import psnr, signal_mae


@pytest.mark.parametrize("gain", [1e-6, 1.0, 1e6])
def test_scores_are_their_definitions_at_any_gain(gain):
    truth, b0 = np.full((300, 2), 500.0), np.full((300, 1), 1000.0)
    truth[0, 0] = 1e5  # one bright voxel is not the peak
    predicted = truth + np.array([50, -50])
    assert signal_mae(gain * predicted, gain * truth, gain * b0) == pytest.approx(5)
    assert psnr(gain * predicted, gain * truth) == pytest.approx(20)
