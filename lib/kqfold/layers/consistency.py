"""The resolution operator of a data-consistency step, differentiable in the tissues that it acts on."""

import torch
from torch import Tensor


def resolve(tissues: Tensor, resolution: Tensor, measured: Tensor | None = None) -> Tensor:
    """What a linear reconstruction would see of (B, slices, rows, columns, C) tissues.

    `resolution` is (B, C, C), or (B, rows, half, C, C) with a matrix for each spatial frequency. `measured` is
    (B, rows, half, 1). Without it k-space is full, and the voxels may have any shape.
    """
    if resolution.ndim == 3:
        tissues = (tissues.flatten(1, -2) @ resolution.mT).view_as(tissues)
    if measured is None:
        return tissues
    kspace = torch.fft.rfft2(tissues, dim=(2, 3)) * measured[:, None]
    if resolution.ndim > 3:
        kspace = torch.einsum("brhij,bsrhjp->bsrhip", resolution, torch.view_as_real(kspace))
        kspace = torch.view_as_complex(kspace.contiguous())
    return torch.fft.irfft2(kspace, tissues.shape[2:4], dim=(2, 3))
