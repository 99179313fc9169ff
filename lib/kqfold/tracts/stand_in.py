"""The stand-in atlas for simulated cohorts: the simulator's undeformed brain, and its bundles of SMATT's names."""

import numpy as np

from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.bundles import STREAMLINES, bundle_field, tube_samples
from kqfold.physics.simulator.catalogue import BUNDLES
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.registration import FINEST_SPACING
from kqfold.tracts.settings import TRACTS
from kqfold.tracts.volumes import Volume

NAME = "stand-in (simulated, not SMATT)"
_AVERAGING = 2.0  # mm of blur: a template is a mean of brains whose bundles do not quite coincide
_CORE = 0.7  # like SMATT's, a mask holds the core of its bundle, in white matter


def stand_in_images() -> tuple[Volume, dict[str, Volume]]:
    """The FA template, and each tract's binary mask."""
    subject = simulate(brain_grid(FINEST_SPACING), make_gradients({0: 1, 1000: 12}), seed=None, snr=None)
    scan, anatomy = subject.scan, subject.anatomy

    def volume(values: np.ndarray) -> Volume:
        return Volume(scan.unmask(values.astype(np.float32)), scan.grid.affine)

    masks = {}
    for tract in TRACTS:
        voxels, occupancy, _ = bundle_field(BUNDLES[tract], anatomy.points, None)
        core = np.zeros(len(anatomy.points), bool)
        core[voxels] = (occupancy > _CORE) & (anatomy.tissues[voxels, 0] > 0.5)
        masks[tract] = volume(core)
    return volume(fractional_anisotropy(fit_tensors(scan.signal, scan.gradients))).blurred(_AVERAGING), masks


def stand_in_atlas() -> TractAtlas:
    """The simulator's own template and tracts, ready for sampling."""
    return TractAtlas.of(NAME, *stand_in_images())


def stand_in_streamlines() -> dict[str, list[np.ndarray]]:
    """Those of every bundle of the undeformed brain, in its mm."""
    return {name: list(tube_samples(bundle, None)[0].reshape(STREAMLINES, -1, 3)) for name, bundle in BUNDLES.items()}
