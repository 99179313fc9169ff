"""Reconstruct one test scan's slab with one model, and score it."""

from pathlib import Path

from kqfold.clock import Stopwatch
from kqfold.data.images import write_voxels
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.metrics.fod import fod_totals, white_matter
from kqfold.provenance import sidecar_of, write_sidecar
from kqfold.sphere import sh
from kqfold.studies.fod.dataset import Target


def evaluate_fod(model: Path, short_folder: Path, target_folder: Path, device: str, image: Path) -> None:
    """Predict a test slab's FODs from its short scan, and write them to `image`.

    The image's JSON sidecar holds the scores over the reference's white matter, as `metrics.fod.fod_totals` gives them.
    bNMSE is the squared error over that of a baseline, the aliased FODs: plain CSD of the short scan.
    """
    method, short, target = FodMethod.load(model, device), ShortScan.read(short_folder), Target.read(target_folder)
    notes = method.check(short)
    watch = Stopwatch()
    fods = method.predict(short)[:, : sh.COEFFICIENTS]
    times = watch.per_sample(short.scan.mask.shape[short.sampling.axis])
    white = target.scored & white_matter(target.tissues)
    reference, baseline = (tissues[white][:, : sh.COEFFICIENTS] for tissues in (target.tissues, short.aliased))
    write_voxels(image, fods, short.scan.mask, short.scan.grid)
    write_sidecar(
        sidecar_of(image),
        [model, short_folder, target_folder],
        method.settings,
        SphericalHarmonics=sh.convention(),
        Scores=fod_totals(reference, short.scan.unmask(fods)[white], baseline),
        Rate=short.sampling.rate,
        Times=times,
        Notes=notes,
    )
