"""One scan's tracts, from files to files. Reports are made elsewhere, so that changing one reruns no scan."""

from dataclasses import asdict
from pathlib import Path

from kqfold.data.files import Reading
from kqfold.data.protocol import Protocol
from kqfold.files import atomic_folder
from kqfold.preprocess.cohort_scan import Source, checked_scan
from kqfold.preprocess.pipeline import CheckedScan
from kqfold.preprocess.storage import record
from kqfold.provenance import write_sidecar
from kqfold.report.overlay import write_overlay
from kqfold.settings import Settings
from kqfold.sphere import sh
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.extract import extract
from kqfold.tracts.load import load_atlas
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.registration import Quality, Registration
from kqfold.tracts.settings import Atlas
from kqfold.tracts.warps import write_tract_masks, write_warps


def prepare_atlas(atlas: Atlas, cache: Path, out: Path) -> None:
    """Download into `cache` what is not given, check the atlas, and save it ready for sampling."""
    load_atlas(atlas, cache).write(out)


def extract_tracts(
    files: Source, reading: Reading, atlas: Atlas, out: Path, prepared: Path | None = None, images: bool = False
) -> tuple[str, ...]:
    """Write a scan's profiles, overlay and sidecar into `out`; return what the user should be told.

    `prepared` is `atlas` as `prepare_atlas` saved it, which spares each scan of a cohort the reading. `images` adds
    the tracts' masks and both warps, if the registration passed.
    """
    checked = checked_scan(files, reading)
    scan = checked.scan
    tracts = TractAtlas.read(prepared) if prepared else load_atlas(atlas)
    found = extract(scan, tracts)
    with atomic_folder(out) as scratch:
        write_extraction(scratch, checked, reading, atlas, found.profiles, found.registration, found.quality)
        write_overlay(scratch / "overlay.jpg", found, tracts)
        if images and not found.quality.failure:
            positions = write_warps(scratch, found.registration, tracts.template, scan.grid)
            write_tract_masks(scratch, tracts, positions, scan.mask, scan.grid)
    return (*checked.notes, *found.profiles.flags)


def write_extraction(
    folder: Path,
    checked: CheckedScan,
    reading: Reading,
    atlas: Settings,
    profiles: Profiles,
    registration: Registration,
    quality: Quality,
) -> None:
    """The profiles and their sidecar, as a classifier reads them."""
    scan, covered = checked.scan, profiles.covered
    profiles.write(folder)
    write_sidecar(
        folder / "tensors.json",
        checked.sources,
        {"reading": reading, "atlas": atlas},
        Atlas=profiles.atlas,
        Acquisition={"voxel_size": scan.grid.voxel_size, "shells": scan.gradients.shells[1:]},
        Protocol=Protocol.of(scan.gradients, scan.grid),
        SphericalHarmonics=sh.convention(axes="template"),
        Units="um^2/ms",
        Registration={"passed": quality.failure is None, **asdict(quality), "template_to_scan": registration.affine},
        Summary={"quality": checked.quality.verdict, "positions covered": f"{covered.sum()} of {covered.size}"},
        **record(checked),
    )
