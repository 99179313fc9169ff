"""What a PCConv kernel is a function of: the coordinates of pairs of q-space points."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

PUBLISHED_REACH = 1.0  # radians: the published layer ignores inputs further from its output


@dataclass(frozen=True)
class QPoints:
    """Unit directions (B, Q, 3) and their b-values (B, Q) in s/mm^2."""

    directions: Tensor
    bvals: Tensor


@dataclass(frozen=True)
class Pairs:
    """Everything a layer needs to go from one set of q-space points to another."""

    coordinates: Tensor  # (B, Q_out, Q_in, E)
    measure: Tensor  # (B, Q_out, Q_in): the weight of each pair in the sum over inputs
    taps: Tensor  # (B, Q_in, axis, tap, E): each input paired with itself, a voxel along
    connected: Tensor  # (B, axis): 0 where voxels lie too far apart to be neighbours, else 1


@dataclass(frozen=True)
class Embedding:
    """Which coordinates a kernel sees, and how they are encoded.

    They are three voxel offsets, the angle between the directions, and the change in b, or with
    `bv` both b-values. With `sp` the published form adds the centre of the patch.

    The published code has period 2 in b/1000, so b=1000 and b=3000 look alike, and up to 15
    bands, so b=1000 and b=1005 do not. The mended code keeps each coordinate well inside one
    period, has few bands, and appends the coordinates themselves.
    """

    mended: bool = True
    bv: bool = False
    sp: bool = False

    def width(self, bands: int) -> int:
        """The length of the code."""
        if self.mended:
            return (5 + self.bv) * (2 * min(bands, 3) + 1)
        return (5 + self.bv + 3 * self.sp) * 2 * bands

    def encode(self, coordinates: Tensor, bands: int) -> Tensor:
        """(..., E) to (..., width): the band varies slowest, then sine or cosine."""
        octaves = torch.arange(min(bands, 3) if self.mended else bands, device=coordinates.device)
        phases = coordinates[..., None, :] * (2.0 ** octaves.to(coordinates) * math.pi)[:, None]
        code = torch.stack([phases.sin(), phases.cos()], dim=-2).flatten(-3)
        return torch.cat([code, coordinates], dim=-1) if self.mended else code

    def pairs(
        self,
        inputs: QPoints,
        outputs: QPoints,
        centre: Tensor,
        connected: Tensor,
        measure: Tensor | None = None,
    ) -> Pairs:
        """Pair each output with each input, in a patch at `centre` (B, 3).

        Without a `measure`, the sum is the published one: plain, over the inputs within reach.
        """
        angles = self._angles(inputs.directions, outputs.directions)
        coordinates = self._coordinates(angles, inputs.bvals[:, None, :], outputs.bvals[:, :, None], centre)
        own = self._angles(inputs.directions, inputs.directions).diagonal(dim1=1, dim2=2)
        bvals = inputs.bvals[..., None]
        taps = self._coordinates(own[..., None], bvals, bvals, centre)[:, :, :, None]
        # The mended kernel is symmetric: it has one weight for the voxels on either side.
        steps = torch.arange(3, dtype=angles.dtype, device=angles.device)[slice(1, 2) if self.mended else slice(3)] / 2
        axes = torch.eye(3, taps.shape[-1], dtype=angles.dtype, device=angles.device)
        if measure is None:
            measure = (angles <= PUBLISHED_REACH).to(angles)
        return Pairs(coordinates, measure, taps + axes[:, None] * steps[:, None], connected)

    def _angles(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """(B, Q_out, Q_in) radians between axes, so that g and -g are alike."""
        cosines = (outputs @ inputs.mT).abs()
        if not self.mended:
            return cosines.clamp(max=1).acos()
        # The arc cosine turns rounding near 1 into angles of up to 0.0006.
        sines = torch.linalg.cross(outputs[:, :, None], inputs[:, None]).norm(dim=-1)
        return torch.atan2(sines, cosines)

    def _coordinates(self, angles: Tensor, b_in: Tensor, b_out: Tensor, centre: Tensor) -> Tensor:
        """(B, Q_out, Q_in, E), with no voxel offset."""
        b_in, b_out = b_in / 1000, b_out / 1000
        if self.mended:
            angles, b_in, b_out = angles / math.pi, b_in.log2() / 8, b_out.log2() / 8
        columns = [torch.zeros_like(angles)] * 3 + [angles]
        columns += [b_in, b_out] if self.bv else [b_out - b_in]
        if self.sp and not self.mended:
            columns += centre[:, None, None].unbind(-1)
        return torch.stack(torch.broadcast_tensors(*columns), dim=-1)
