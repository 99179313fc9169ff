"""Tract means along fixed streamlines, which are tracked once, on the whole pilot scan."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kqfold.bundles.atlas import BundleAtlas
from kqfold.bundles.measure import maps_field, node_means
from kqfold.bundles.segment import segment
from kqfold.bundles.tracking import PADDED, Field, Tracks
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.planning.reference import Fit


@dataclass(frozen=True, eq=False)
class PilotTracts:
    """The bundles that were found in a scan."""

    scan: Scan
    tracks: dict[str, Tracks]

    @classmethod
    def of(cls, scan: Scan, whole: Fit, atlas: BundleAtlas, seed: int) -> Self:
        """`whole` is the normalised fit of all the scan's voxels and volumes."""
        found = segment(whole.fods, whole.maps, scan.mask, scan.grid, atlas, seed)
        if not found.measured:
            raise InputError(
                f"No bundle was found in it: {found.quality.failure or 'none could be tracked'}. Tract means need most "
                "of a human brain. Leave out --bundles and --atlas (in a config, `bundles`) to score voxels alone."
            )
        return cls(scan, {bundle.name: bundle.tracks for bundle in found.bundles if bundle.tracks})

    def means(self, fit: Fit) -> dict[str, np.ndarray]:
        """Each of `bundles.measure.MEASURES` for each bundle, from a fit of all the scan's voxels."""
        mask, grid = self.scan.mask, self.scan.grid
        fods, maps = Field.of(fit.fods, mask, grid, PADDED), maps_field(fit.maps, mask, grid)
        profiles = [node_means(tracks, fods, maps) for tracks in self.tracks.values()]
        return {name: np.array([each[name].mean() for each in profiles]) for name in profiles[0]}
