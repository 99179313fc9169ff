"""A scan's own bundles and their measures: `kqfold bundles`, and the same for each scan of a cohort."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kqfold.bundles.atlas import BundleAtlas
from kqfold.bundles.load import load_bundle_atlas
from kqfold.bundles.measure import NODES, bundle_rows, node_rows
from kqfold.bundles.segment import Segmentation, segment
from kqfold.bundles.settings import Tracking
from kqfold.bundles.tracking import Rules
from kqfold.bundles.write import write_tck, write_vtk
from kqfold.data.files import Reading
from kqfold.data.images import write_image
from kqfold.data.read import DEFAULT_READING
from kqfold.errors import InputError
from kqfold.files import atomic_folder
from kqfold.methods.fod.named import own_responses
from kqfold.outputs import REPORT, OutputFolder
from kqfold.physics.csd import GM
from kqfold.preprocess.cohort_scan import CohortScan, Source, given_scan
from kqfold.report.bundles import bundles_section, draw_overview
from kqfold.report.page import write_page
from kqfold.report.quality import quality_section, verdict_section
from kqfold.results import Fods
from kqfold.stages import reconstruct
from kqfold.stages.derivatives import derivatives_or_problem
from kqfold.stages.extract_tracts import write_extraction
from kqfold.tables import some, write_table
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.warps import WARP_FILES, write_warps

ENDINGS = {
    **{name: ending for name, ending in reconstruct.ENDINGS.items() if name != "reconstruct.json"},
    **{name: name for name in ("bundles.json", "bundles.tsv", "profiles.tsv", *WARP_FILES)},
}


@dataclass(eq=False, kw_only=True, repr=False)
class Bundles(Fods):
    """A scan's bundles, with the FODs and maps that they were tracked and measured on."""

    FILES = tuple(ENDINGS)
    SIDECAR = "bundles.json"

    segmentation: Segmentation
    atlas: BundleAtlas
    title: str
    stand_in: bool
    vtk: bool = False  # whether `save` writes streamlines for 3D Slicer too

    @property
    def streamlines(self) -> dict[str, list[np.ndarray]]:
        """Of each bundle that was found, (P, 3) each, in world mm."""
        return {bundle.name: bundle.tracks.streamlines() for bundle in self.segmentation.bundles if bundle.tracks}

    @property
    def table(self) -> list[dict[str, Any]]:
        """The rows of bundles.tsv, as `pandas.DataFrame` takes them."""
        return bundle_rows(self.segmentation.bundles, self.segmentation.measured)

    @property
    def profiles(self) -> list[dict[str, Any]]:
        """The rows of profiles.tsv."""
        return node_rows(self.segmentation.bundles, self.segmentation.measured)

    def _write(self, folder: Path) -> None:
        super()._write(folder)
        found, grid, table = self.segmentation, self.checked.scan.grid, self.table
        for bundle in found.bundles:
            if bundle.tracks:
                write_tck(folder / f"{bundle.name}.tck", bundle.tracks, Rules().step_mm)
                if self.vtk:
                    write_vtk(folder / f"{bundle.name}.vtk", bundle.tracks)
                mask = np.zeros(grid.shape, bool)
                mask.flat[found.measured[bundle.name].voxels] = True
                write_image(folder / f"{bundle.name}_mask.nii.gz", mask, grid)
        write_table(folder / "bundles.tsv", table, missing="")
        write_table(folder / "profiles.tsv", self.profiles, missing="")
        write_warps(folder, found.registration, self.atlas.template, grid)
        sections = [
            verdict_section(self.quality, self.checked.scan.notes),
            bundles_section(found, table, self.atlas.name, self.stand_in),
            *([quality_section(self.quality)] if self.quality.findings else []),
        ]
        write_page(folder / REPORT, self.title, sections)


def bundles(
    files: Source,
    out: Path | str,
    reading: Reading = DEFAULT_READING,
    tracking: Tracking | None = None,
    device: str = "cpu",
    vtk: bool = False,
) -> tuple[str, ...]:
    """Write a scan's bundles, their tables, its FODs and maps, and a report into `out`, all or none of them.

    Returns notes for the user. A scan that the atlas can't be registered to is refused.
    """
    return track_scan(files, out, reading, tracking or Tracking(), device, vtk).notes


def track_scan(
    source: Source,
    out: Path | str | None,
    reading: Reading,
    tracking: Tracking,
    device: str,
    vtk: bool = False,
    prepared: Path | None = None,
) -> Bundles:
    """The result of `bundles`, saved if there is an `out`. `prepared` is from `prepare_bundle_atlas`."""
    files = given_scan(source)
    atlas = BundleAtlas.read(prepared) if prepared else load_bundle_atlas(tracking)
    own = [f"{name}{ending}" for name in atlas.guides for ending in (".tck", "_mask.nii.gz", *[".vtk"] * vtk)]
    inputs = [*files.paths(), *([] if prepared else tracking.files())]
    output = None if out is None else OutputFolder(Path(out), [*Bundles.FILES, *own], inputs)
    fods, found = _segmented(source, reading, tracking, atlas, device)
    if found.quality.failure:
        raise InputError(
            f"{files.dwi}: the atlas can't be registered to it: {found.quality.failure}. Bundles need most of a human "
            "brain. Check the scan's orientation, mask and field of view in the report of kqfold reconstruct."
        )
    summary = {"quality": fods.quality.verdict, "bundles found": f"{len(found.measured)} of {len(found.bundles)}"}
    entries = {
        "Atlas": atlas.name,
        "Method": fods.entries["Summary"]["method"],
        "Registration": asdict(found.quality),
        "Tracking": Rules()._asdict(),
        "Seeds": {bundle.name: {"success": bundle.success, "passage": bundle.passage} for bundle in found.bundles},
        "Units": {"md": "mm^2/s", "ad": "mm^2/s", "rd": "mm^2/s"},
        "Summary": summary,
    }
    return Bundles(
        checked=fods.checked,
        notes=(*fods.notes, *_statuses(found)),
        inputs=inputs,
        settings={**fods.settings, "tracking": tracking},
        entries={**fods.entries, **entries},
        tissues=fods.tissues,
        responses=fods.responses,
        maps=fods.maps,
        segmentation=found,
        atlas=atlas,
        title=f"Bundles of {files.dwi.name}",
        stand_in=tracking.stand_in,
        vtk=vtk,
    ).saved(output)


def _segmented(
    source: Source, reading: Reading, tracking: Tracking, atlas: BundleAtlas, device: str
) -> tuple[Fods, Segmentation]:
    """Responses are the model's, or else typical ones, so that densities compare between scans."""
    responses: Path | Literal["typical"] = own_responses(tracking.model) or "typical"
    fods = reconstruct.reconstruct_scan(source, None, reading, tracking.model, responses, device, normalise=True)
    scan = fods.checked.scan
    return fods, segment(fods.tissues[:, :GM], fods.maps, scan.mask, scan.grid, atlas, tracking.seed)


def _statuses(found: Segmentation) -> list[str]:
    words = {"cut": "Cut by the field of view", "interrupted": "Interrupted", "not found": "Not found"}
    names = {text: [each.name for each in found.bundles if each.status == status] for status, text in words.items()}
    notes = [f"{text}, and so not measured: {some(each, 12)}." for text, each in names.items() if each]
    return [f"Found {len(found.measured)} of {len(found.bundles)} bundles.", *notes]


def prepare_bundle_atlas(tracking: Tracking, cache: Path, out: Path) -> None:
    """Download into `cache` what is not given, check the atlas, and save it ready for tracking."""
    load_bundle_atlas(tracking, cache).write(out)


def apply_bundles(scan: CohortScan, tracking: Tracking, prepared: Path, device: str, sidecar: Path) -> list[Path]:
    """The workflow's `bundles` for one scan, whose files are named as BIDS derivatives beside `sidecar`."""

    def write(folder: Path) -> None:
        track_scan(scan, folder, scan.reading, tracking, device, prepared=prepared)

    return derivatives_or_problem(scan, write, sidecar, ENDINGS)


def extract_bundles(
    source: Source, reading: Reading, tracking: Tracking, out: Path, prepared: Path | None = None, device: str = "cpu"
) -> tuple[str, ...]:
    """What `extract_tracts` writes for a classifier, from bundles. Each node's tensor is diag(AD, RD, RD)."""
    atlas = BundleAtlas.read(prepared) if prepared else load_bundle_atlas(tracking)
    fods, found = _segmented(source, reading, tracking, atlas, device)
    tensors = np.full((len(found.bundles), NODES, 3, 3), np.nan)
    for row, bundle in zip(tensors, found.bundles, strict=True):
        if own := found.measured.get(bundle.name):
            row[:] = 1e3 * np.column_stack([own.profiles[name] for name in ("ad", "rd", "rd")])[:, None] * np.eye(3)
    flags = [f"Registration failed: {found.quality.failure}."] if found.quality.failure else _statuses(found)[1:]
    profiles = Profiles(tuple(atlas.guides), tensors, None, tuple(flags), atlas.name)
    with atomic_folder(out) as scratch:
        write_extraction(scratch, fods.checked, reading, tracking, profiles, found.registration, found.quality)
        (scratch / "overlay.jpg").write_bytes(draw_overview(found))
    return (*fods.notes, *flags)
