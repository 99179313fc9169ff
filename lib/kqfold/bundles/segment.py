"""From a scan's FODs and maps to all its bundles."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from kqfold import threads
from kqfold.bundles.atlas import BundleAtlas
from kqfold.bundles.find import Bundle, find_bundle
from kqfold.bundles.measure import Measured, maps_field, measure
from kqfold.bundles.tracking import PADDED, Field, Rules
from kqfold.data.grid import Grid
from kqfold.tracts.registration import Quality, Registration, register
from kqfold.tracts.volumes import Volume


@dataclass(frozen=True, eq=False)
class Segmentation:
    bundles: list[Bundle]  # in the atlas's order
    measured: dict[str, Measured]  # of those that were found
    fa: Volume
    registration: Registration
    quality: Quality


def segment(
    fods: np.ndarray, maps: Mapping[str, np.ndarray], mask: np.ndarray, grid: Grid, atlas: BundleAtlas, seed: int = 0
) -> Segmentation:
    """Register the atlas, then track and measure each bundle. The result does not depend on the number of threads.

    Args:
        fods: (V, 45) of the mask's voxels, normalised, in MRtrix3's basis and world axes.
        maps: (V,) `fa`, `free_water`, and `md`, `ad` and `rd` in mm^2/s.
    """
    fa = Volume(np.zeros(grid.shape, np.float32), grid.affine)
    fa.data[mask] = maps["fa"]
    registration, quality = register(fa, mask, atlas.template)
    if quality.failure:
        failed = [Bundle(name, "not registered", quality.failure) for name in atlas.guides]
        return Segmentation(failed, {}, fa, registration, quality)
    field, sampled, rules = Field.of(fods, mask, grid, PADDED), maps_field(maps, mask, grid), Rules()

    def one(name: str) -> tuple[Bundle, Measured | None]:
        bundle = find_bundle(name, registration.to_scan(atlas.guides[name]), field, fa, seed, rules)
        return bundle, measure(bundle.tracks, field, sampled, grid, rules.step_mm) if bundle.tracks else None

    with threadpool_limits(1):
        found = threads.each(one, list(atlas.guides))
    measured = {bundle.name: own for bundle, own in found if own}
    return Segmentation([bundle for bundle, _ in found], measured, fa, registration, quality)
