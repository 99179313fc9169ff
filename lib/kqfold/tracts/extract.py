"""From a scan to its tract profiles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kqfold.data.scan import Scan
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.registration import Quality, Registration, register
from kqfold.tracts.sampling import sample
from kqfold.tracts.settings import POSITIONS
from kqfold.tracts.volumes import Volume


@dataclass(frozen=True, eq=False)
class Extraction:
    """The profiles, and what it takes to judge them."""

    profiles: Profiles
    fa: Volume
    registration: Registration
    quality: Quality


def extract(scan: Scan, atlas: TractAtlas) -> Extraction:
    """Fit tensors, register their FA and sample the tracts. If registration fails, all is NaN and flagged."""
    tensors = fit_tensors(scan.signal, scan.gradients)
    fa = Volume(scan.unmask(fractional_anisotropy(tensors).astype(np.float32)), scan.grid.affine)
    registration, quality = register(fa, scan.mask, atlas.template)
    if quality.failure:
        shape = (len(atlas.tracts), POSITIONS)
        means, odfs = np.full((*shape, 3, 3), np.nan), np.full((*shape, 45), np.nan)
        flags = [
            f"Registration failed: {quality.failure}. No tract was sampled. "
            "Check the scan's orientation, mask and field of view in the overlay."
        ]
    else:
        means, odfs = sample(scan, tensors, atlas, registration)
        flags = _gaps(atlas.tracts, np.isnan(means[..., 0, 0]))
    return Extraction(Profiles(atlas.tracts, means, odfs, tuple(flags), atlas.name), fa, registration, quality)


def _gaps(tracts: tuple[str, ...], missing: NDArray[np.bool_]) -> list[str]:
    """One sentence for each set of tracts that lack the same positions."""
    alike: dict[str, list[str]] = {}
    for tract, row in zip(tracts, missing, strict=True):
        if row.any():
            alike.setdefault("the whole tract" if row.all() else _name_positions(row), []).append(tract)
    return [f"Outside the field of view or the mask: {what} of {', '.join(names)}." for what, names in alike.items()]


def _name_positions(chosen: NDArray[np.bool_]) -> str:
    """'positions 1-4, 26'."""
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    spans = ", ".join(f"{start + 1}-{end}" if end - start > 1 else str(end) for start, end in runs)
    return f"positions {spans}" if chosen.sum() > 1 else f"position {spans}"
