"""The ground truth of an FOD study: normalised MSMT-CSD of the full scan's slab."""

from pathlib import Path

import numpy as np

from kqfold.data.images import write_voxels
from kqfold.methods.fod.short import normalised_csd
from kqfold.physics.responses import Backend, Responses
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.provenance import sidecar_of, write_sidecar
from kqfold.sphere import sh
from kqfold.tasks.fod.slab import Slab
from kqfold.tasks.fod.target import Target


def reference(slab_folder: Path, responses: Path, backend: Backend, patch_only: bool, out: Path, image: Path) -> None:
    slab = Slab.read(slab_folder)
    scan = slab.scan
    tissues, _ = normalised_csd(scan, Responses.read(responses), backend)
    fa = np.nan_to_num(fractional_anisotropy(fit_tensors(scan.signal, scan.gradients))).clip(0, 1).astype(np.float32)
    scored = np.zeros_like(slab.mask)
    window = (slice(span.start, span.stop) for span in (slab.patch.rows, slab.patch.columns)) if patch_only else ()
    np.moveaxis(scored, slab.axis, 0)[slab.scored.start : slab.scored.stop, *window] = True
    Target(scan.unmask(tissues), scan.unmask(fa), scored & slab.mask, np.array(slab.centre)).write(out)
    write_voxels(image, tissues[:, : sh.COEFFICIENTS], slab.mask, slab.grid)
    settings = {"backend": backend, "normalised": True}
    write_sidecar(sidecar_of(image), [slab_folder, responses], settings, SphericalHarmonics=sh.convention())
