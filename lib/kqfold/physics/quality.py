"""The quality table's measures, for a scan that is already in memory."""

import numpy as np

from kqfold.data.scan import Scan
from kqfold.preprocess import summary
from kqfold.preprocess.coarse import CoarseGrid
from kqfold.preprocess.motion import estimate_motion
from kqfold.preprocess.outliers import find_outliers


def measure_quality(scan: Scan) -> dict[str, float]:
    """Noise, motion, eddy currents and outlier slices. What a scan is too short or too thin to show is NaN."""
    coarse = CoarseGrid(scan.grid)
    volumes = [coarse.reduce(scan.unmask(np.asarray(volume, np.float32))) for volume in scan.signal.T]
    motion = estimate_motion(volumes, scan.mask, coarse, scan.gradients)
    return summary.measures(scan, motion, find_outliers(scan, motion.transforms if motion else None))
