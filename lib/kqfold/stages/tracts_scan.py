"""One scan's tracts, from files to files. Reports are made elsewhere, so that changing one reruns no scan."""

from dataclasses import asdict
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.read import read_scan
from kqfold.files import whole_folder
from kqfold.provenance import write_sidecar
from kqfold.report.overlay import write_overlay
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.extract import extract
from kqfold.tracts.load import load_atlas
from kqfold.tracts.settings import Atlas


def prepare_atlas(atlas: Atlas, cache: Path, out: Path) -> None:
    """Download into `cache` what is not given, check the atlas, and save it ready for sampling."""
    load_atlas(atlas, cache).write(out)


def extract_tracts(
    files: ScanFiles,
    reading: Reading,
    atlas: Atlas,
    out: Path,
    prepared: Path | None = None,
    check_axes: bool = True,
) -> tuple[str, ...]:
    """Write a scan's profiles, overlay and sidecar into `out`; return what the user should be told.

    `prepared` is `atlas` as `prepare_atlas` saved it, which spares each scan of a cohort the reading.
    """
    files = files.found()
    scan = read_scan(files, reading, check_axes=check_axes)
    tracts = TractAtlas.read(prepared) if prepared else load_atlas(atlas)
    extraction = extract(scan, tracts)
    with whole_folder(out) as scratch:
        extraction.profiles.write(scratch)
        write_overlay(scratch / "overlay.jpg", extraction, tracts)
        write_sidecar(
            scratch / "tensors.json",
            files.paths(),
            {"reading": reading, "atlas": atlas},
            Atlas=tracts.name,
            Acquisition={"voxel_size": scan.grid.voxel_size, "shells": scan.gradients.shells[1:]},
            Units="um^2/ms",
            Registration={
                "passed": extraction.quality.failure is None,
                **asdict(extraction.quality),
                "template_to_scan": extraction.registration.affine,
            },
            Notes=scan.notes,
        )
    return (*scan.notes, *extraction.profiles.flags)
