"""One scan's tracts, from files to files. Reports are made elsewhere, so that changing one reruns no scan."""

from dataclasses import asdict
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.protocol import Protocol
from kqfold.files import atomic_folder
from kqfold.preprocess.cohort_scan import CohortScan, checked_scan
from kqfold.preprocess.storage import record
from kqfold.provenance import write_sidecar
from kqfold.report.overlay import write_overlay
from kqfold.sphere import sh
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.extract import extract
from kqfold.tracts.load import load_atlas
from kqfold.tracts.settings import Atlas


def prepare_atlas(atlas: Atlas, cache: Path, out: Path) -> None:
    """Download into `cache` what is not given, check the atlas, and save it ready for sampling."""
    load_atlas(atlas, cache).write(out)


def extract_tracts(
    files: ScanFiles | CohortScan,
    reading: Reading,
    atlas: Atlas,
    out: Path,
    prepared: Path | None = None,
) -> tuple[str, ...]:
    """Write a scan's profiles, overlay and sidecar into `out`; return what the user should be told.

    `prepared` is `atlas` as `prepare_atlas` saved it, which spares each scan of a cohort the reading.
    """
    checked = checked_scan(files, reading)
    scan = checked.scan
    tracts = TractAtlas.read(prepared) if prepared else load_atlas(atlas)
    extraction = extract(scan, tracts)
    with atomic_folder(out) as scratch:
        extraction.profiles.write(scratch)
        write_overlay(scratch / "overlay.jpg", extraction, tracts)
        write_sidecar(
            scratch / "tensors.json",
            checked.sources,
            {"reading": reading, "atlas": atlas},
            Atlas=tracts.name,
            Acquisition={"voxel_size": scan.grid.voxel_size, "shells": scan.gradients.shells[1:]},
            Protocol=Protocol.of(scan.gradients, scan.grid),
            SphericalHarmonics=sh.convention(axes="template"),
            Units="um^2/ms",
            Registration={
                "passed": extraction.quality.failure is None,
                **asdict(extraction.quality),
                "template_to_scan": extraction.registration.affine,
            },
            **record(checked),
        )
    return (*checked.notes, *extraction.profiles.flags)
