"""What all trained upsamplers share: prediction in tiles, and knowing what they were trained on."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from pydantic import ValidationError

from kqfold.data.gradients import Gradients
from kqfold.data.scan import Scan
from kqfold.data.structural import StructuralScan
from kqfold.errors import InputError
from kqfold.methods.tiling import Box, bounds, tiles, windows
from kqfold.methods.upsample.base import Upsampler, shell_ratio
from kqfold.methods.upsample.patches import Layout, Normalisation, VolumePatch, sample
from kqfold.settings import Settings
from kqfold.training.network import Network

WARN_B_RATIO = 1.15  # b-values further apart than this draw a warning
MAX_B_RATIO = 2.5  # and a measured shell this far from every trained one is refused
WARN_VOXEL_RATIO = 1.35  # voxels this much smaller or larger than any in training draw a warning
UNTRAINED_PENALTY = 100  # above any ratio of b-values, so a pair of shells that was trained on always comes first


class TrainingConditions(Settings):
    """What a model was trained on. It is saved with the model."""

    shell_pairs: tuple[tuple[float, float], ...]  # b in, b out
    directions: tuple[int, int]  # fewest and most inputs
    voxel_size: tuple[float, float]  # smallest and largest, in mm, as the side of a cube of that volume
    normalisation: Normalisation
    patch: int = 10  # voxels along a side of the training patches


def q_coordinates(table: Gradients) -> np.ndarray:
    """(N, 4) float32: each direction and its b/1000. Of g and -g, which measure the same, it is the upper."""
    flipped = np.where(table.directions @ [1e-6, 1e-3, 1] < 0, -1, 1)  # the tilt settles those on the equator
    return np.c_[table.directions * flipped[:, None], table.bvals / 1000].astype(np.float32)


class LearnedUpsampler(Upsampler):
    """Subclasses set `network`, whose forward pass takes a batch of `arrays` to (B, T, X, Y, Z).

    In training the batch also holds `truth` (B, T, X, Y, Z).
    """

    network: Network
    halo: int  # voxels of context on each side of a prediction; 0 predicts in patches shaped as in training
    example_targets: ClassVar[int] = 10  # in one training example

    def arrays(self, patch: VolumePatch) -> dict[str, np.ndarray]:
        """What the network reads of one patch."""
        raise NotImplementedError

    def window(self, extent: np.ndarray, side: int) -> np.ndarray:
        """(3,) the shape of a training patch, in a brain of this extent, where the study's `patch` is `side`."""
        return np.minimum(extent, side)

    def tile_side(self, inputs: int, targets: int) -> int:
        """Voxels along a tile, less its halo."""
        return 24

    @property
    def conditions(self) -> TrainingConditions:
        """What the model was trained on, which model.json holds as `experience`."""
        try:
            return TrainingConditions.model_validate(self.facts.get("experience"))
        except ValidationError as error:
            raise InputError(
                f"The model.json of this {self.label} does not say what it was trained on. "
                "Copy the model again, or train one in an upsample study."
            ) from error

    def shell_distance(self, b_in: float, b_out: float) -> float:
        # The nearest shell, unless training never went from there to here.
        from_trained = shell_ratio(np.array(self.conditions.shell_pairs), np.array([b_in, b_out])).max(axis=1).min()
        return float(UNTRAINED_PENALTY * (from_trained > WARN_B_RATIO) + super().shell_distance(b_in, b_out))

    def check(self, scan: Scan, targets: Gradients) -> list[str]:
        if self.structural and not isinstance(scan, StructuralScan):
            raise InputError(f"{self.label} also reads T1- and T2-weighted images. Give them with --t1w and --t2w.")
        known, notes = self.conditions, []
        pairs = np.array(known.shell_pairs)
        trained = ", ".join(f"b={b_in:.0f} to {b_out:.0f}" for b_in, b_out in pairs)
        for source, shell in self.shell_pairs(scan.gradients, targets):
            b_in, b_out, count = scan.gradients.shells[source], targets.shells[shell], scan.gradients.counts[source]
            ratios = shell_ratio(pairs, np.array([b_in, b_out]))
            if ratios[:, 0].min() > MAX_B_RATIO:
                raise InputError(
                    f"The model can't serve a shell measured at b={b_in:.0f}: it was trained on {trained}. "
                    "Train one whose input_shells are near the scan's."
                )
            if ratios.max(axis=1).min() > WARN_B_RATIO:
                notes.append(
                    f"Warning: predicting b={b_out:.0f} from b={b_in:.0f} is far from the model's training "
                    f"({trained}). Don't trust that shell without checking it."
                )
            if not known.directions[0] <= count <= known.directions[1]:
                notes.append(
                    f"Warning: the scan has {count} directions at b={b_in:.0f}, and the model was trained on "
                    f"{known.directions[0]} to {known.directions[1]}."
                )
        size, (smallest, largest) = np.cbrt(scan.grid.voxel_size.prod()), known.voxel_size
        if not smallest / WARN_VOXEL_RATIO <= size <= largest * WARN_VOXEL_RATIO:
            notes.append(
                f"Warning: the scan's voxels are {' x '.join(f'{side:.3g}' for side in scan.grid.voxel_size)} mm, "
                f"and the model was trained on voxels of {smallest:.3g} to {largest:.3g} mm."
            )
        return list(dict.fromkeys(notes))

    @torch.inference_mode()
    def predict_shell(self, scan: Scan, targets: Gradients, region: np.ndarray) -> np.ndarray:
        table, layout = scan.gradients, Layout.of(scan.mask, scan.grid.voxel_size)
        scale = self.conditions.normalisation.scale(sample(scan.signal)[:, ~table.b0])
        wanted = region[bounds(scan.mask)]
        places = np.cumsum(wanted).reshape(wanted.shape) - 1
        predicted = np.empty((np.count_nonzero(wanted), len(targets)), np.float32)
        structural = scan.structural if isinstance(scan, StructuralScan) else None
        for box, tile in self._cover(wanted, table.counts[1], len(targets)):
            patch = layout.patch(layout.cut(scan.signal, box) / scale, box, table, targets, structural)
            batch = self.network.place({key: array[None] for key, array in self.arrays(patch).items()})
            output = self.network(batch)[0].cpu().numpy()
            inside = wanted[box][tile]
            predicted[places[box][tile][inside]] = output[:, *tile][:, inside].T * scale
        return predicted

    def _cover(self, wanted: np.ndarray, inputs: int, targets: int) -> Iterator[tuple[Box, Box]]:
        if self.halo:
            return tiles(wanted, self.tile_side(inputs, targets), self.halo)
        return windows(wanted, self.window(np.array(wanted.shape), self.conditions.patch))
