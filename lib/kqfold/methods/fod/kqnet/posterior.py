"""The network's answer for a scan: a summary of all the tissues that its measurements allow."""

from dataclasses import dataclass

import numpy as np

from kqfold.physics.csd import GM

# Added to an FOD's energy, in units of pure white matter's density squared, so that confidence is high where there
# are surely no fibres. An isotropic FOD of half that density squared has as much.
EMPTY_ENERGY = 0.5
WHITE_PERCENTILE = 70  # the voxels denser in fibres than this stand for white matter


@dataclass(frozen=True, eq=False)
class Posterior:
    """For the mask's V voxels, in world axes and the responses' units. The last two need a network with heads."""

    tissues: np.ndarray  # (V, 47) the central estimate
    variances: np.ndarray  # (V, 5) the squared error expected in each degree of its FOD
    full: np.ndarray  # (V, 1) the first coefficient that pure white matter would have there
    fibre_logits: np.ndarray | None = None  # (V, 45) SH series of the logit that a fibre lies within 20 degrees
    tensors: np.ndarray | None = None  # (V, 3, 3) um^2/ms

    def white_sample(self, count: int) -> np.ndarray:
        """The rows of at most `count` voxels that are mostly white matter, spread evenly through them."""
        share = self.tissues[:, 0] / self.full[:, 0]
        rows = np.flatnonzero(share >= np.percentile(share, WHITE_PERCENTILE))
        return rows[:: -(-len(rows) // count)]

    def confidence(self) -> np.ndarray:
        """(V,) from 0 to 1: one less the expected squared error's share of the true FOD's energy."""
        energy = (self.tissues[:, :GM] ** 2).sum(1) + EMPTY_ENERGY * self.full[:, 0] ** 2
        return energy / (energy + self.variances.sum(1))
