"""A spike in k-space, which lays stripes over a slice. They may be too faint to show in its RMS error."""

import numpy as np
from scipy import fft, ndimage

from kqfold.data.scan import Scan

LEAST_AMPLITUDE = 0.08  # of the slice's mean signal
_PEAK_RATIO = 60.0  # of power, over the median around it. The highest of thousands of ordinary frequencies gives 15
_EXPLAINED = 0.25  # the least share of the slice's squared error that the stripes account for
_LOWEST = 0.05  # cycles a voxel: broader patterns are anatomy's
_LEAST_WIDTH = 20  # voxels. In a narrower slice a few gyri are as regular as stripes
_EVEN = 0.65  # of the stripes' amplitude, the least in any third of the slice
_AROUND = 9  # frequencies across


def find_spikes(scan: Scan, suspects: np.ndarray) -> np.ndarray:
    """Of the (slices, N) flagged slices, those with one frequency that the rest of the scan does not explain."""
    axis, gradients = scan.grid.slice_axis, scan.gradients
    rows = np.moveaxis(scan.unmask(np.arange(1, len(scan.signal) + 1, dtype=np.int32)), axis, 0)
    amplitudes = np.zeros(suspects.shape)

    def plane(index: int, volumes: np.ndarray) -> np.ndarray:
        image = np.zeros(rows.shape[1:], np.float32)
        image[rows[index] > 0] = scan.signal[np.ix_(rows[index][rows[index] > 0] - 1, volumes)].mean(axis=1)
        return image

    for index, volume in np.argwhere(suspects):
        inside = rows[index] > 0
        if min(inside.any(axis=0).sum(), inside.any(axis=1).sum()) < _LEAST_WIDTH:
            continue
        own = plane(index, np.array([volume]))
        others = np.flatnonzero((gradients.shell == gradients.shell[volume]) & (np.arange(len(gradients)) != volume))
        if len(others):
            expected = plane(index, others[:: len(others) // 12 + 1])
        else:
            beside = [each for each in (index - 1, index + 1) if 0 <= each < len(rows)] or [index]
            expected = np.mean([plane(each, np.array([volume])) for each in beside], axis=0)
        amplitudes[index, volume] = _stripes((own - expected) * inside, inside) / max(own.sum(), 1e-30)
    # A spike shows more faintly in each slice whose prediction it is part of.
    in_shell = np.array([amplitudes[:, gradients.shell == shell].max(axis=1) for shell in gradients.shell]).T
    strongest = np.maximum(in_shell, ndimage.maximum_filter1d(amplitudes, 3, axis=0))
    return np.asarray((amplitudes > LEAST_AMPLITUDE) & (amplitudes > 0.75 * strongest))


def _stripes(residual: np.ndarray, inside: np.ndarray) -> float:
    """The summed amplitude of the strongest frequency, or 0 unless it stands out and runs through the whole slice."""
    size = np.abs(fft.fft2(residual))
    frequencies = np.meshgrid(*map(fft.fftfreq, residual.shape), indexing="ij")
    peak = np.unravel_index((size * (np.hypot(*frequencies) > _LOWEST)).argmax(), size.shape)
    near = np.ix_(*((place + np.arange(_AROUND) - _AROUND // 2) % n for place, n in zip(peak, size.shape, strict=True)))
    is_sharp = size[peak] > np.sqrt(_PEAK_RATIO) * np.median(size[near])
    if not is_sharp or 2 * size[peak] ** 2 / inside.sum() < _EXPLAINED * (residual**2).sum():
        return 0.0
    # Bundles side by side make stripes too, but only in their own part of the slice.
    voxels = np.argwhere(inside)
    wave = residual[inside] * np.exp(-2j * np.pi * voxels @ [each[peak] for each in frequencies])
    thirds = (part for along in voxels.T for part in np.array_split(np.argsort(along, kind="stable"), 3))
    return float(2 * size[peak] * all(abs(wave[part].mean()) > _EVEN * abs(wave.mean()) for part in thirds))
