"""Make a short scan of a full one, and its aliased FODs."""

from pathlib import Path

import numpy as np

from kqfold.data.masking import brain_mask
from kqfold.data.scan import Scan
from kqfold.methods.fod.short import ShortScan
from kqfold.physics.responses import Backend, Responses, estimate_responses
from kqfold.physics.sampling import draw_sampling
from kqfold.physics.scheme import Scheme
from kqfold.tasks.fod.slab import Slab


def shorten(slab: Slab, scheme: Scheme, responses: Responses | None, backend: Backend = "builtin") -> ShortScan:
    """Nothing in the result depends on an unmeasured sample: scale, and any missing mask or responses, are its own."""
    sampling = draw_sampling(scheme, slab.gradients, slab.mask.shape, slab.axis)
    images = sampling.zero_filled(sampling.forward(slab.dense))
    gradients = slab.gradients.select(sampling.volumes)
    mask = slab.mask
    if not slab.mask_is_given:
        b0, weighted = (np.mean(images[..., flags], -1) for flags in (gradients.b0, ~gradients.b0))
        mask = brain_mask(b0, weighted, slab.grid.voxel_size)
    scan = Scan.of(images, mask, slab.grid, gradients)
    # dwi2response needs a whole brain, so a slab's own responses are always the built-in estimate.
    responses = responses.for_shells(gradients.shells) if responses else estimate_responses(scan)
    return ShortScan(scan, sampling, responses, images if sampling.k_rate < 1 else None, backend)


def undersample(slab: Path, scheme: Scheme, responses: Path | None, backend: Backend, out: Path) -> None:
    shorten(Slab.read(slab), scheme, Responses.read(responses) if responses else None, backend).write(out)
