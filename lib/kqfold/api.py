"""The commands as functions, from a scan in any form to a result in memory. `import kqfold` gives them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from kqfold.data.arrays import ImageLike, TableLike, scan_of
from kqfold.data.files import Reading
from kqfold.errors import InputError
from kqfold.results import Fods, Volumes
from kqfold.settings import checked

if TYPE_CHECKING:
    from kqfold.stages.bundles import Bundles
    from kqfold.stages.reconstruct import Reconstruction


def reconstruct(
    dwi: ImageLike,
    gtab: Any = None,
    *,
    bvals: TableLike | None = None,
    bvecs: TableLike | None = None,
    affine: ArrayLike | None = None,
    mask: ImageLike | None = None,
    model: Path | str = "kqnet",
    responses: Path | str | None = None,
    normalise: bool | None = None,
    device: str = "cpu",
    **reading: Any,
) -> "Reconstruction":
    """Fibre orientation distributions from a short scan, as `kqfold reconstruct` gives them.

    Args:
        dwi: a NIfTI or .mif file, a nibabel image, or an (X, Y, Z, N) array.
        gtab: DIPY's `GradientTable`. With neither it nor `bvals` and `bvecs`, the file's own table is found.
        bvals: (N,) b-values in s/mm^2, or their file.
        bvecs: (N, 3) or (3, N) vectors, or their file. Here and in `gtab` they are those of FSL's .bvec.
        affine: (4, 4) from an array's voxel indices to world mm.
        mask: the brain, in any of `dwi`'s forms. By default one is made.
        model: a model folder, or `kqnet` for the shipped weights.
        responses: a folder of response functions. By default the model's, or else the scan's own.
        normalise: whether to divide out gain and bias field. By default, only if the responses are not the scan's own.
        device: `cpu`, `cuda` or `cuda:N`.
        **reading: any field of `kqfold.data.files.Reading`, such as `correct=False`.

    Returns:
        `fod`, `gm`, `csf`, `confidence` and the other maps on the input's grid, with `to_dipy()` and `save(folder)`.

    Raises:
        InputError: for a scan or setting that can't be used. The message names the cause and the remedy.
    """
    from kqfold.stages.reconstruct import reconstruct_scan

    scan, settings = scan_of(dwi, gtab, bvals, bvecs, affine, mask), checked(Reading, reading)
    folder = Path(responses) if responses else None
    return reconstruct_scan(scan, None, settings, model, folder, device, normalise).detached()


def track(
    dwi: ImageLike,
    gtab: Any = None,
    *,
    bvals: TableLike | None = None,
    bvecs: TableLike | None = None,
    affine: ArrayLike | None = None,
    mask: ImageLike | None = None,
    atlas: Path | str | None = None,
    only: Sequence[str] | None = None,
    template: Path | str | None = None,
    model: Path | str = "kqnet",
    seed: int = 0,
    device: str = "cpu",
    **reading: Any,
) -> "Bundles":
    """The subject's own bundles and their measures, as `kqfold bundles` gives them.

    `atlas` is a folder, and by default HCP1065 is downloaded. `only` names bundles, and `template` is an FA image in
    the space of your own streamlines. The other arguments are those of `reconstruct`. The result has that one's arrays,
    `streamlines` by bundle, and the rows of `table` and `profiles`.
    """
    from kqfold.bundles.settings import Tracking
    from kqfold.stages.bundles import track_scan

    scan, settings = scan_of(dwi, gtab, bvals, bvecs, affine, mask), checked(Reading, reading)
    chosen = {"atlas": atlas, "only": only, "template": template, "model": str(model), "seed": seed}
    return track_scan(scan, None, settings, checked(Tracking, chosen), device).detached()


def fod(
    dwi: ImageLike,
    gtab: Any = None,
    *,
    bvals: TableLike | None = None,
    bvecs: TableLike | None = None,
    affine: ArrayLike | None = None,
    mask: ImageLike | None = None,
    responses: Path | str | None = None,
    backend: Literal["builtin", "mrtrix"] = "builtin",
    **reading: Any,
) -> Fods:
    """Fibre orientation distributions by multi-shell multi-tissue CSD, as `kqfold fod` gives them.

    `backend` says whose solver and responses to use. The other arguments are those of `reconstruct`.
    """
    from kqfold.stages.fod import deconvolve_scan

    if backend not in ("builtin", "mrtrix"):
        raise InputError(f"backend is {backend!r}. Choose builtin or mrtrix.")
    scan, settings = scan_of(dwi, gtab, bvals, bvecs, affine, mask), checked(Reading, reading)
    return deconvolve_scan(scan, None, settings, backend, Path(responses) if responses else None).detached()


def correct(
    dwi: ImageLike,
    gtab: Any = None,
    *,
    bvals: TableLike | None = None,
    bvecs: TableLike | None = None,
    affine: ArrayLike | None = None,
    mask: ImageLike | None = None,
    denoise: bool = False,
    gibbs: bool = False,
    **reading: Any,
) -> Volumes:
    """The scan corrected for motion, eddy currents, outliers and gain, as `kqfold preprocess` gives it.

    `denoise` adds MP-PCA, and `gibbs` the removal of Gibbs ringing. The other arguments are those of `reconstruct`.
    The result has `data`, `affine`, `mask`, and `gtab` or `bvals` and `bvecs`.
    """
    from kqfold.stages.preprocess import correct_scan

    scan, settings = scan_of(dwi, gtab, bvals, bvecs, affine, mask), checked(Reading, reading)
    return correct_scan(scan, None, settings, ["denoise"] * denoise + ["gibbs"] * gibbs).detached()


def upsample(
    dwi: ImageLike,
    gtab: Any = None,
    *,
    bvals: TableLike | None = None,
    bvecs: TableLike | None = None,
    affine: ArrayLike | None = None,
    mask: ImageLike | None = None,
    directions: int | None = None,
    model: Path | str | None = None,
    device: str = "cpu",
    **reading: Any,
) -> Volumes:
    """The measured volumes and then predicted ones, as `kqfold upsample` gives them.

    Each shell is filled up to `directions` (90 by default), by the shipped kqnet or by the `model` folder of an
    upsampling study. The other arguments are those of `reconstruct`, and the result is as that of `correct`.
    """
    from kqfold.stages.upsample import upsample_scan
    from kqfold.studies.upsample.targets import Targets

    scan, settings = scan_of(dwi, gtab, bvals, bvecs, affine, mask), checked(Reading, reading)
    targets = checked(Targets, {"directions": directions})
    return upsample_scan(scan, None, Path(model) if model else None, targets, settings, device).detached()
