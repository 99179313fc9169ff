"""An acquisition as an operator: which volumes were measured, and which k-space samples of each.

k-space here is the 2-D Fourier transform of magnitude slices: one coil and no phase. It is Hermitian, so a mask is
symmetric and both halves count towards its rate.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import fft

from kqfold.data.gradients import Gradients, same_shell
from kqfold.errors import InputError
from kqfold.physics.scheme import Scheme
from kqfold.sphere.spread import spread_subset

CENTRE_RADIUS = 0.3  # of the fully sampled centre, on a [-1, 1] grid, where the rate allows
TRIES = 16  # masks drawn, of which the one with the lowest side lobe is kept
MIN_IN_SHELL, MIN_DIRECTIONS = 3, 6  # MRtrix3 ignores a smaller shell; a tensor needs six directions


@dataclass(frozen=True, eq=False)
class Sampling:
    """The forward operator y = M F S x: S selects volumes, F is each slice's 2-D FFT, and M masks k-space."""

    volumes: np.ndarray  # (M,) indices into the full scan's volumes
    total: int  # volumes in the full scan
    masks: np.ndarray  # (X, Y, Z, M) bool in FFT order, of length 1 along `axis`
    axis: int  # the one across the slices

    @classmethod
    def full(cls, shape: tuple[int, ...], count: int, axis: int = 2) -> "Sampling":
        """A scan taken as it is: every volume, with all of k-space."""
        plane = tuple(1 if index == axis else size for index, size in enumerate(shape[:3]))
        return cls(np.arange(count), count, np.broadcast_to(True, (*plane, count)), axis)

    @property
    def plane(self) -> tuple[int, ...]:
        """The two axes within a slice."""
        return tuple(axis for axis in range(3) if axis != self.axis)

    @property
    def k_rate(self) -> float:
        """The share of k-space that is measured, in the volumes that are."""
        return float(self.masks.mean())

    @property
    def rate(self) -> float:
        """The share of k-q space that is measured."""
        return self.k_rate * len(self.volumes) / self.total

    def forward(self, images: np.ndarray) -> np.ndarray:
        """(X, Y, Z, total) images -> (X, Y, Z, M) k-space, zero where not measured."""
        return fft.fftn(images[..., self.volumes], axes=self.plane, norm="ortho") * self.masks

    def zero_filled(self, kspace: np.ndarray) -> np.ndarray:
        """(X, Y, Z, M) k-space -> (X, Y, Z, M) aliased images, which hold just what was measured."""
        return np.ascontiguousarray(fft.ifftn(kspace * self.masks, axes=self.plane, norm="ortho").real)

    def adjoint(self, kspace: np.ndarray) -> np.ndarray:
        """(X, Y, Z, M) k-space -> (X, Y, Z, total) images."""
        aliased = self.zero_filled(kspace)
        images = np.zeros((*aliased.shape[:3], self.total), aliased.dtype)
        images[..., self.volumes] = aliased
        return images


def draw_sampling(scheme: Scheme, gradients: Gradients, shape: tuple[int, ...], axis: int = 2) -> Sampling:
    """The scheme's sampling of a scan. It depends on the table and the slices' shape, never on the images."""
    random = np.random.default_rng(scheme.seed)
    volumes = _choose_volumes(scheme, gradients, random)
    k_rate = min(scheme.rate * len(gradients) / len(volumes), 1.0) if scheme.rate else 1.0
    return Sampling(volumes, len(gradients), draw_masks(scheme, k_rate, len(volumes), shape, axis, random), axis)


def draw_masks(
    scheme: Scheme, k_rate: float, count: int, shape: tuple[int, ...], axis: int, random: np.random.Generator
) -> np.ndarray:
    """A `Sampling`'s masks for `count` volumes, in the scheme's pattern, with this share of k-space."""
    rows, columns = (size for index, size in enumerate(shape[:3]) if index != axis)
    density = k_density((rows, columns) if scheme.pattern == "points" else (1, columns), k_rate, scheme.power)
    masks = [draw_mask(density, random) for _ in range(count if scheme.masks == "per-volume" else 1)]
    return np.expand_dims(np.broadcast_to(np.stack(masks, -1), (rows, columns, count)), axis)


def shell_counts(volumes: Mapping[int, int], gradients: Gradients) -> np.ndarray:
    """(S,) volumes to keep of each of a scan's shells, from counts by b-value. One is b=0 unless they say more."""
    counts = np.zeros_like(gradients.counts)
    for b, count in {0: 1, **volumes}.items():
        shell = np.abs(gradients.shells - b).argmin()
        if not same_shell(gradients.shells[shell], b) or count > gradients.counts[shell]:
            raise InputError(f"The sampling's volumes ask for {count} at b={b}, but the scan has {gradients}.")
        counts[shell] = count
    return counts


def _choose_volumes(scheme: Scheme, gradients: Gradients, random: np.random.Generator) -> np.ndarray:
    """A well-spread subset of each shell, and at least one b=0."""
    if scheme.volumes:
        counts = shell_counts(scheme.volumes, gradients)
    else:
        share = scheme.q_rate or np.sqrt(scheme.rate or 1)
        fewest = max(MIN_IN_SHELL, -(-MIN_DIRECTIONS // (len(gradients.shells) - 1)))
        counts = np.maximum(np.rint(share * gradients.counts), np.where(gradients.shells > 0, fewest, 1))
    if counts[1:].sum() < MIN_DIRECTIONS:
        raise InputError(f"The sampling keeps {counts[1:].sum()} directions. Keep at least {MIN_DIRECTIONS}.")
    chosen = []
    for shell, count in enumerate(np.minimum(counts, gradients.counts).astype(int)):
        members = np.flatnonzero(gradients.shell == shell)
        directions = gradients.directions[members]
        first = int(np.abs(directions @ random.normal(size=3)).argmax())
        chosen.append(members[spread_subset(directions, count, first)])
    return np.sort(np.concatenate(chosen))


def k_density(shape: tuple[int, int], rate: float, power: float) -> np.ndarray:
    """Each sample's chance of being measured, in FFT order: 1 at the centre, then (1 - r)^power plus a constant."""
    radius = np.hypot(*np.meshgrid(*(2 * fft.fftfreq(size) for size in shape), indexing="ij"))
    centre = radius <= min(CENTRE_RADIUS, np.quantile(radius, rate / 2))
    falling = np.where(centre, 2.0, (1 - radius / max(radius.max(), 1e-9)) ** power)
    low, high = -1.0, 1.0
    for _ in range(40):
        offset = (low + high) / 2
        low, high = (offset, high) if np.clip(falling + offset, 0, 1).mean() < rate else (low, offset)
    return np.clip(falling + high, 0, 1)


def draw_mask(density: np.ndarray, random: np.random.Generator, tries: int = TRIES) -> np.ndarray:
    """A symmetric mask with these chances and, within a few samples, their expected count."""
    index = np.arange(density.size).reshape(density.shape)
    leader = np.minimum(index, np.roll(index[::-1, ::-1], 1, (0, 1)))  # of each sample and its conjugate
    leaders = np.unique(leader)
    candidates = np.zeros((tries, density.size), bool)
    for candidate in candidates:
        # Systematic sampling: lay the chances end to end in random order, and take those that cover a whole number.
        order = random.permutation(leaders)
        candidate[order] = np.diff(np.floor(np.cumsum(np.r_[random.random(), density.flat[order]]))) > 0
    masks = candidates[:, leader] | (density == 1)
    side_lobes = np.abs(fft.rfft2(masks / np.maximum(density, 1e-9))).reshape(tries, -1)[:, 1:]
    return masks[side_lobes.max(1, initial=0).argmin()]
