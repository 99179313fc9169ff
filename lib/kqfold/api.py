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
        A `Reconstruction`, with `fod`, `gm`, `csf`, `fa`, `confidence` and the other maps on the input's grid.

    Raises:
        InputError: for a scan or setting that can't be used. The message names the cause and the remedy.

    Example:
        >>> result = kqfold.reconstruct("dwi.nii.gz")
        >>> print(result.quality.verdict, result.fa[result.mask].mean())
        >>> result.save("out")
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

    The arguments that are not listed here are those of `reconstruct`.

    Args:
        atlas: a folder of HCP1065's files, .tck or .trk files, or SMATT's masks. By default HCP1065 is downloaded.
        only: the names of the bundles to track, or `["all"]`. By default, HCP1065's major ones or all of another atlas.
        template: an FA image in the space of your own streamlines or masks.
        model: what gives the FODs, which is `kqnet`, `csd` or a model folder.
        seed: the seed of the tracker's random numbers.

    Returns:
        `Bundles`, with the arrays of `reconstruct`, `streamlines` by bundle, and the rows of `table` and `profiles`.

    Example:
        >>> result = kqfold.track("dwi.nii.gz", only=["FornixL", "FornixR"])
        >>> table = pandas.DataFrame(result.table)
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

    The arguments that are not listed here are those of `reconstruct`.

    Args:
        responses: a folder of response functions in MRtrix3's format. By default they are estimated from the scan.
        backend: `builtin`, or `mrtrix` to run MRtrix3's dwi2response and dwi2fod.

    Returns:
        `Fods`, with `fod`, `gm` and `csf` on the input's grid. From a single shell, `gm` is zero.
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

    The arguments that are not listed here are those of `reconstruct`.

    Args:
        denoise: whether to denoise by MP-PCA first, which needs 12 volumes.
        gibbs: whether to remove Gibbs ringing, which needs full Fourier data.

    Returns:
        `Volumes`, with the corrected `data` and its table, as `gtab` or as `bvals` and `bvecs`. Volumes that were
        dropped are left out of both.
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

    The arguments that are not listed here are those of `reconstruct`.

    Args:
        directions: the number to which each measured shell is filled up, 90 by default.
        model: the model folder of an upsampling study. By default, the shipped kqnet.

    Returns:
        `Volumes`, with `data` and its table. Predicted volumes are zero outside the mask.
    """
    from kqfold.stages.upsample import upsample_scan
    from kqfold.studies.upsample.targets import Targets

    scan, settings = scan_of(dwi, gtab, bvals, bvecs, affine, mask), checked(Reading, reading)
    targets = checked(Targets, {"directions": directions})
    return upsample_scan(scan, None, Path(model) if model else None, targets, settings, device).detached()
