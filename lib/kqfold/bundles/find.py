"""One bundle of a subject: seeding, tracking, cleaning, and whether it was found."""

import zlib
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from kqfold.bundles.tracking import Field, Rules, Tracks, track
from kqfold.tracts.volumes import Volume

Status = Literal["found", "cut", "interrupted", "not found", "not registered"]

CORE = (0.125, 0.875)  # of a guide. A streamline must span this; beyond it lies the cortex, where tracking ends early
SEED_SPREAD_MM = 1.5  # the standard deviation of seeds about their guides, along each axis
STREAMLINES = 2000  # that are kept
FEWEST = 100  # in a bundle that is found
MOST_CUT = 0.25  # of the guides, whose core may leave the field of view
_BATCH, _MOST_BATCHES = 2000, 15  # seeds

# A fan would be all trunk, so a branch gets more seeds if the atlas has few guides in it, or if few seeds succeed.
_BRANCH_MM = 12.0  # guides whose ends lie this near are one branch
_EVENNESS = 0.7  # at 1, all branches would get as many streamlines
_MIN_RELATIVE_SUCCESS = 0.15  # of the bundle's rate of success: a branch with less gets no more seeds for it

_KEPT = 0.7  # of a branch's streamlines: those that the FODs support best, and that stay near their guides
_MM_PER_E_FOLD = 1.5  # of mean distance from the guide, which counts as much as an amplitude e times lower
# A stray is somewhere this many times as far from its tenth nearest neighbour as is usual, among 16 points of each.
_STRAY_RATIO, _NEIGHBOURS, _COMPARED_POINTS = 3.0, 10, 16

# A bundle is interrupted where few of the streamlines that arrive get through, though most do elsewhere.
_WINDOW, _WINDOWS = 0.125, 25  # the share of the guide that is to be crossed, and the places tried
_MIN_PASSAGE, _MIN_MEDIAN_PASSAGE = 0.1, 0.5
# Up to a fifth pass round a lesion by way of parallel bundles, and only a third round a sound bundle's tightest bend.
# So between those, the tissue must also have lost most of its anisotropy.
_MIN_LESION_PASSAGE, _LESION_FA = 0.35, 0.4  # the second is a share of the bundle's median FA


@dataclass(frozen=True, eq=False)
class Bundle:
    """What became of one bundle of the atlas."""

    name: str
    status: Status
    detail: str = ""  # why it was not found
    tracks: Tracks | None = None  # only if it was
    success: float = np.nan  # the share of seeds whose streamlines spanned the core
    passage: float = np.nan  # the least share that got through any stretch of it


def find_bundle(name: str, guides: np.ndarray, fods: Field, fa: Volume, seed: int, rules: Rules) -> Bundle:
    """`guides` (G, P, 3) are in the scan's world mm.

    The random numbers depend on `seed` and `name` alone, so no other bundle or thread changes the result.
    """
    places = np.linspace(0, 1, guides.shape[1])
    core = np.flatnonzero((places >= CORE[0]) & (places <= CORE[1]))
    is_seen = fa.contains(guides[:, core]).all(axis=1)
    if 1 - is_seen.mean() > MOST_CUT:
        return Bundle(name, "cut", f"{1 - is_seen.mean():.0%} of its streamlines would leave the field of view")

    guides, random = guides[is_seen], np.random.default_rng([seed, zlib.crc32(name.encode())])
    tracks, spans = _best_of_seeds(guides, core, fods, rules, random)
    middles, passage = _passage(spans)
    bundle = partial(Bundle, name, success=float(_is_whole(spans).mean()), passage=float(passage.min()))
    worst = middles[passage.argmin()]
    along = np.median(fa.at(guides[:, core]), axis=0)
    is_lesion = along[np.abs(places[core] - worst) < _WINDOW].min() < _LESION_FA * np.median(along)
    if (
        passage.min() < (_MIN_LESION_PASSAGE if is_lesion else _MIN_PASSAGE)
        and np.median(passage) > _MIN_MEDIAN_PASSAGE
    ):
        share = (worst - CORE[0]) / (CORE[1] - CORE[0])
        return bundle("interrupted", f"only {passage.min():.0%} of its streamlines pass {share:.0%} of the way along")
    if len(tracks) >= FEWEST:
        tracks = tracks.select(~_are_strays(tracks))
    if len(tracks) < FEWEST:
        return bundle("not found", f"{len(tracks)} of {len(spans):,} seeds gave a streamline")
    return bundle("found", tracks=tracks)


def _best_of_seeds(
    guides: np.ndarray, core: np.ndarray, fods: Field, rules: Rules, random: np.random.Generator
) -> tuple[Tracks, np.ndarray]:
    """The best of the streamlines that span the core, and (S, 2) the spans of all that were tried."""
    ends = guides[:, core[[0, -1]]].reshape(len(guides), -1)
    branches = (cdist(ends, ends) < _BRANCH_MM).astype(float)
    shares = even = branches.sum(axis=1) ** -_EVENNESS
    whole, spans, tried = [], np.empty((0, 2)), np.empty(0, int)
    for _ in range(_MOST_BATCHES):
        chosen = np.c_[random.choice(len(guides), _BATCH, p=shares / shares.sum()), random.choice(core, _BATCH)]
        seeds = guides[chosen[:, 0], chosen[:, 1]] + random.normal(0, SEED_SPREAD_MM, (_BATCH, 3))
        tracks = track(fods, guides, chosen, seeds, rules, random)
        whole.append(tracks.select(_is_whole(tracks.spans())))
        spans, tried = np.r_[spans, tracks.spans()], np.r_[tried, chosen[:, 0]]
        is_whole = _is_whole(spans)
        if _KEPT * is_whole.sum() >= STREAMLINES:
            break
        rates = _branch_means(is_whole, tried, branches)
        shares = even / np.maximum(rates, _MIN_RELATIVE_SUCCESS * is_whole.mean() + 1e-9)
    tracks, own = Tracks.joined(whole), tried[is_whole]
    amplitude, distance_mm = tracks.fit.T
    cost = distance_mm / _MM_PER_E_FOLD - np.log(amplitude)
    best = np.argsort(cost - _branch_means(cost, own, branches)[own], kind="stable")[: int(_KEPT * len(tracks))]
    return tracks.select(np.sort(best)[-STREAMLINES:]), spans


def _branch_means(values: np.ndarray, guides: np.ndarray, branches: np.ndarray) -> np.ndarray:
    """(G,) the mean over each guide's branch of some streamlines' values, given their guides and (G, G) flags."""
    totals, counts = (np.bincount(guides, weights, len(branches)) for weights in (values, None))
    return np.asarray(branches @ totals / np.maximum(branches @ counts, 1))


def _is_whole(spans: np.ndarray) -> np.ndarray:
    return np.asarray((spans[:, 0] <= CORE[0]) & (spans[:, 1] >= CORE[1]))


def _passage(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middles of some stretches of the core, and the share of arriving streamlines that get through each."""
    low = np.linspace(CORE[0], CORE[1] - _WINDOW, _WINDOWS)
    first, last = spans[:, :1], spans[:, 1:]
    is_long = last - first >= _WINDOW / 2
    arrive = is_long & (((first < low) & (last >= low)) | ((last > low + _WINDOW) & (first <= low + _WINDOW)))
    through = (first <= low) & (last >= low + _WINDOW)
    return low + _WINDOW / 2, through.sum(axis=0) / np.maximum((arrive | through).sum(axis=0), 1)


def _are_strays(tracks: Tracks) -> np.ndarray:
    """(S,) the streamlines that somewhere run far from nearly all the others."""
    points = tracks.at(np.linspace(*CORE, _COMPARED_POINTS))[0]
    distances = KDTree(points.reshape(-1, 3)).query(points, [_NEIGHBOURS])[0][..., 0].max(axis=1)
    return np.asarray(distances > _STRAY_RATIO * np.median(distances))
