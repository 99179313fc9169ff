"""Small blocks of made-up brain, far more varied than real ones, for a network to learn from.

Nothing here follows an atlas. Bundles are tubes and sheets of random flows, the cortex is a level set of a random
field, and every size and contrast is drawn afresh for each block.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from kqfold.physics.simulator import compartments as parts
from kqfold.physics.simulator.compartments import Compartments, fibre_series
from kqfold.physics.simulator.waves import Waves

SHAPE = (24, 24, 8)
BUNDLES = 6
FAINTEST = 0.015  # a smaller share of a voxel is left out
# The most signal that grey matter keeps at b=1000 and 2500, over white matter's. Nearer 1, MSMT-CSD can't part them.
GREY_OVER_WHITE = np.array([0.94, 0.85])
Random = np.random.Generator


@dataclass(frozen=True, eq=False)
class Block:
    sources: np.ndarray  # (X, Y, Z, SOURCES), white matter giving about 1 at b=0
    bundle: np.ndarray  # (X, Y, Z, SOURCES), the part of that which is one of the two largest bundles
    mask: np.ndarray  # (X, Y, Z)
    spacing: np.ndarray  # (3,) mm
    compartments: Compartments
    selected: Compartments  # those of the voxels that responses would be estimated from


def log_uniform(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def draw_block(random: Random) -> Block:
    """A block of SHAPE voxels, with a voxel size, point spread and tissue of its own."""
    voxel = random.triangular(1.15, 2.0, 3.2)
    thickness = voxel if random.random() < 0.7 else min(voxel * random.uniform(1, 2.6), 6.0)
    layers = 2 if thickness > 1.4 * voxel else 1  # a thick slice is the mean of two thin ones
    shape = (*SHAPE[:2], SHAPE[2] * layers)
    points = (np.indices(shape).reshape(3, -1).T * [voxel, voxel, thickness / layers]).astype("f4")
    compartments, selected = _draw_tissue(random)
    sources, inside = _sources(points - points.mean(0), voxel, compartments, random)
    sources = sources.reshape(2, *SHAPE, layers, -1).mean(-2)
    # The point spread within a slice: Gibbs ringing at one end of the range, a filtered image at the other.
    for axis in (1, 2):
        side, ring = random.uniform(-0.04, 0.13), random.uniform(0, 0.06)
        taps = [ring / 2, side - ring, 1 - 2 * side + ring, side - ring, ring / 2]
        sources = ndimage.correlate1d(sources, taps, axis)
    mask = np.max(inside.reshape(*SHAPE, layers), 3)
    return Block(sources[0], sources[1], mask, np.array([voxel, voxel, thickness]), compartments, selected)


def _draw_tissue(random: Random) -> tuple[Compartments, Compartments]:
    """A block's `compartments` and `selected`, such that grey matter's response decays faster than white matter's."""
    while True:
        tissue = Compartments.draw(random)
        selected = tissue.as_selected(random)
        responses = selected.responses(np.array([1000, 2500]))
        if (responses.gm < GREY_OVER_WHITE * responses.wm[:, 0]).all():
            return tissue, selected


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _random_field(points: np.ndarray, random: Random, wavelength: float, channels: int = 1) -> np.ndarray:
    """(V, channels) fields of unit variance, with detail down to a quarter of the wavelength."""
    octaves = zip((1, 0.5, 0.27), (0.88, 0.43, 0.2), strict=True)
    return np.sum([size * Waves(random, wavelength * scale, channels)(points) for scale, size in octaves], 0)


def _surface(
    points: np.ndarray, random: Random, wavelength: float, level: float, elongation: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """(V,) rough signed distance in mm from a random surface, drawn out along `elongation`, and (V, 3) its normal."""
    waves = Waves(random, wavelength)
    if elongation is not None:
        waves.vectors -= np.outer(waves.vectors @ elongation, elongation)
    slope = waves.gradient(points)[:, 0]
    steepness = np.sqrt((slope**2).sum(1) + (3.5 / wavelength) ** 2)
    return (waves(points)[:, 0] + level) / steepness, slope / steepness[:, None]


def _bundle(points: np.ndarray, frame: np.ndarray, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """A bundle's (V,) strength and (V, 3) direction, which is roughly the frame's last row.

    Fibres run where two warped coordinates stay constant. Strength depends mostly on those two, so it follows them.
    """
    place, slopes = points @ frame.T, np.broadcast_to(frame[:2], (len(points), 2, 3))
    wavelength, bend = log_uniform(random, 26, 85), random.uniform(0.3, 0.9)
    for length, size in ((wavelength, bend), (wavelength / 3.5, bend * random.uniform(0.12, 0.4))):
        warp, reach = Waves(random, length, 2, 10), size * length / (2 * np.pi)
        place[:, :2] += reach * warp(points)
        slopes = slopes + reach * warp.gradient(points)
    stretch = np.array([1, random.uniform(0.3, 1), random.uniform(0.1, 0.4)], "f4")
    strength = _random_field(place * stretch, random, log_uniform(random, 12, 34))[:, 0]
    return strength, _unit(np.cross(slopes[:, 0], slopes[:, 1]))


def _bundles(points: np.ndarray, axes: np.ndarray, lead: np.ndarray, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """(BUNDLES, V) shares and (BUNDLES, V, 3) directions. The first follows `axes[:, 0]`, the stronger by `lead`."""
    # Crossings in the brain are more often near a right angle than chance would have them.
    disorder = random.uniform(0.1, 0.4)
    perturbations = np.repeat([0, disorder, 2], [1, 2, BUNDLES - 3])[:, None, None] * random.normal(
        size=(BUNDLES, 3, 3)
    )
    frames = [
        np.linalg.qr(np.roll(axes, k, 1) + perturbation)[0][:, ::-1].T for k, perturbation in enumerate(perturbations)
    ]
    strengths, directions = zip(*(_bundle(points, frame.astype("f4"), random) for frame in frames), strict=True)
    strength = np.array(strengths) + random.normal(np.repeat([0, -0.6], [3, BUNDLES - 3]), 0.3)[:, None]
    strength[0] += lead
    if random.random() < 0.2:  # bundles with walls, which overlap in like amounts
        shares = expit(random.uniform(4, 10) * (strength - random.uniform(0, 0.8))) + 1e-3 * np.exp(3 * strength)
        shares = np.minimum(shares, 1) * random.lognormal(0, 0.3, (BUNDLES, 1))
    else:
        shares = np.exp(log_uniform(random, 0.85, 3) * strength)
    return shares / shares.sum(0), np.array(directions)


def _sources(points: np.ndarray, voxel: float, tissue: Compartments, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """(2, V, SOURCES) of all the tissue and of one bundle, and the (V,) mask, at (V, 3) points in mm."""
    # Volume fractions: a folded cortex with its sulci, a ventricle, and a deep nucleus.
    edge = voxel / 5  # of a logistic step about as wide as a voxel
    axes = np.linalg.qr(random.normal(size=(3, 3)))[0]
    level = random.uniform(-0.3, 0.8) if random.random() < 0.6 else random.uniform(0.8, 3)  # among the gyri, or deep
    depth, normal = _surface(points, random, random.uniform(15, 32), level, random.uniform(0.3, 0.8) * axes[:, 0])
    cortex = random.uniform(2, 4)
    white = expit(depth / (edge + random.uniform(0.1, 0.6)))
    sulcus = expit((-depth - cortex) / edge)
    cavity, wall = _surface(points, random, random.uniform(35, 90), -random.uniform(0.6, 3.5))
    solid = (1 - sulcus) * expit(-cavity / edge)
    nucleus = expit(_surface(points, random, 50, -random.uniform(0.2, 3.5))[0] / random.uniform(0.5, 2))
    white = solid * white * (1 - random.uniform(0.5, 0.95) * nucleus)
    grey = solid - white

    # Fibre populations: the bundles, and a last one that enters the cortex.
    fineness = np.float32(log_uniform(random, 1, 1.8))  # some brains, and some parts of each, have smaller bundles
    shares, directions = _bundles(fineness * points, axes, random.uniform(0, 1.5) * expit(2 - depth / 2), random)
    # Fibres run along the cortex and the ventricles' walls, but for those that turn to enter the cortex.
    for distance, across in ((depth, normal), (-cavity, wall)):
        pull = random.uniform(0.6, 1) * np.exp(-np.maximum(distance, 0) / random.uniform(2, 6))
        directions = _unit(directions - (pull * (directions * across).sum(-1))[..., None] * across)
    entering = random.uniform(0.1, 0.7) * expit((1 - depth) / 1.2)
    radial = _unit(normal + (random.uniform(0, 1.5) * expit(depth))[:, None] * directions[0])
    shares, directions = np.vstack([shares * (1 - entering), entering]), np.vstack([directions, radial[None]])

    # Disease: a lesion without fibres, oedema among them, and the atrophy of one bundle.
    lesion, oedema = (_blob(points, random, chance) for chance in (0.4, 0.2))
    lesion, oedema = np.minimum(lesion * random.uniform(0.3, 2.2), 1), oedema * random.uniform(0.15, 0.7)
    spared = (1 - lesion) * (1 - oedema)
    amounts = shares * white
    amounts[-1] += random.uniform(0, 0.22) * grey * (1 - nucleus)
    grey = solid - amounts.sum(0)
    lost = np.zeros(len(points))
    if random.random() < 0.4:
        atrophied = shares[:BUNDLES].mean(1).argsort()[-random.integers(1, 3)]
        lost = amounts[atrophied] * random.uniform(0.1, 0.6)
        amounts[atrophied] -= lost

    # Microstructure, which drifts across the block.
    both = _fibres(points, amounts * spared, directions, voxel, tissue, random)
    sources = both[0]
    drift = _random_field(points, random, 25, 7).T
    # Vessels and the spaces around them make each voxel differ a little from the next, in every volume alike.
    drift[[1, 2, 4, 5, 6]] += random.uniform(0.2, 0.9) * random.standard_normal((5, len(points)), "f4")
    grey_drift, neurite_drift, fluid_drift, outer_drift, incoherence_drift, glia_drift, t2_drift = drift
    # Some of white matter's fibres belong to no bundle, and point every way.
    incoherent = np.minimum(0.2 * random.random() ** 2 * np.exp(0.5 * incoherence_drift), 0.5) * (1.4 - shares.max(0))
    for series in (parts.STICKS, parts.ZEPPELINS):
        both[..., series][..., 1:] *= (1 - incoherent)[:, None]
    glia = np.minimum((tissue.glia_share + random.uniform(0, 0.03)) * np.exp(0.25 * glia_drift), 0.6)
    fibres = both[..., parts.STICKS.start] + both[..., parts.ZEPPELINS.start]
    both *= (1 - glia)[:, None]
    both[..., parts.GLIA] = glia * fibres
    both *= np.exp(random.uniform(0.02, 0.08) * t2_drift)[:, None]  # T2 differs from tract to tract
    # Deep nuclei are dense in neurites, and their iron darkens them.
    iron = 1 - random.uniform(0, 0.55) * nucleus
    both *= iron[:, None]
    grey = grey * spared * log_uniform(random, 1.05, 2.0) * np.exp(0.08 * grey_drift) * (1 - 0.3 * nucleus) * iron
    neurites = tissue.neurites * np.exp(0.18 * neurite_drift) + random.uniform(0.05, 0.35) * nucleus
    neurites = np.minimum(neurites, 0.8)
    sources[:, 0] += grey * neurites
    sources[:, parts.SOMA] = grey * (1 - neurites)
    perivascular = 0.03 * random.random() ** 2 * np.exp(0.7 * fluid_drift) * solid
    sources[:, parts.FLUID] = (1 - solid + perivascular) * log_uniform(random, 2, 5)
    sources[:, parts.LESION] = solid * lesion * (1 - oedema) * random.uniform(0.9, 2.2)
    sources[:, parts.OEDEMA] = solid * oedema * random.uniform(1.2, 3)
    sources[:, random.choice([parts.SOMA, parts.FLUID, parts.LESION])] += lost * spared * random.uniform(0.8, 1.8)

    # The skull, beyond which there is no signal. Masks stop short of it or run past it.
    skull = points @ _unit(random.normal(size=3)) - random.uniform(8, 90) + 1.5 * outer_drift
    bias = random.uniform(0, 0.3) * Waves(random, 150)(points)[:, 0] + random.uniform(0.01, 0.06) * outer_drift
    both *= (expit(-skull / edge) * np.exp(bias))[:, None]
    return both, skull < random.uniform(-2, 5)


def _blob(points: np.ndarray, random: Random, chance: float) -> np.ndarray:
    """(V,) between 0 and 1: lumps from a few mm to a few cm across, or with 1 - `chance` none."""
    if random.random() > chance:
        return np.zeros(len(points), "f4")
    distance = _surface(points, random, log_uniform(random, 22, 80), -random.uniform(0.6, 1.7))[0]
    return expit(distance / log_uniform(random, 0.3, 1.2))


def _fibres(
    points: np.ndarray, amounts: np.ndarray, directions: np.ndarray, voxel: float, tissue: Compartments, random: Random
) -> np.ndarray:
    """(2, V, SOURCES): the sticks and zeppelins of populations with these (K, V) amounts, and of one of them."""
    sources = np.zeros((2, len(points), parts.SOURCES), "f4")
    chosen = amounts[:BUNDLES].sum(1).argsort()[-random.integers(1, 3)]
    # Each population is two half-populations, splayed by `fanning`, turned at random by `jitter`, and of uneven size.
    jitter, fanning = log_uniform(random, 0.025, 0.13), random.uniform(0.1, 0.36) * np.sqrt(voxel / 2)
    weaving, unevenness = 0.045 * random.random() ** 2, random.uniform(0.04, 0.25)
    axon_drift = random.uniform(0.04, 0.13) * _random_field(points, random, 30)[:, 0] - random.uniform(-0.05, 0.14)
    axon_drift += random.normal(0, random.uniform(0.02, 0.12), len(points))
    for index, (amount, direction) in enumerate(zip(amounts, directions, strict=True)):
        into = slice(1 + (index == chosen))
        rows = np.flatnonzero(amount > FAINTEST)
        fields = _random_field(points[rows], random, 25, 5)
        # A population that has a voxel to itself is tighter than one that weaves through others.
        mixed = 1.3 - amount[rows] / amounts[:, rows].sum(0)
        dispersion = (0.9 * tissue.dispersion + weaving * mixed) * np.exp(0.3 * fields[:, 3])
        axons = np.minimum(tissue.axons * np.exp(axon_drift[rows] + 0.07 * fields[:, 4] + random.normal(0, 0.06)), 0.9)
        fan = fanning * mixed[:, None] * fields[:, :3]
        for side in (-1, 1):
            heading = _unit(direction[rows] + side * fan + random.normal(0, jitter, fan.shape))
            half = amount[rows] / 2 * random.lognormal(-(unevenness**2) / 2, unevenness * np.minimum(mixed - 0.2, 1))
            series = fibre_series(heading, dispersion).astype("f4")
            sources[into, rows, parts.STICKS] += series * (half * axons).astype("f4")[:, None]
            sources[into, rows, parts.ZEPPELINS] += series * (half * (1 - axons)).astype("f4")[:, None]
    # Unevenness shares a voxel out between populations; it does not change how full the voxel is.
    held = sources[0, :, parts.STICKS.start] + sources[0, :, parts.ZEPPELINS.start]
    return sources * (amounts.sum(0) / np.maximum(held, FAINTEST)).astype("f4")[:, None]
