"""How short a scan can be: `kqfold plan`, and the same for a cohort of pilot scans."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.bundles.atlas import BundleAtlas
from kqfold.bundles.load import load_bundle_atlas
from kqfold.data.files import Reading
from kqfold.data.gradients import write_fsl, write_mrtrix
from kqfold.data.images import write_image
from kqfold.data.read import DEFAULT_READING
from kqfold.data.siemens import write_dvs
from kqfold.errors import InputError, about
from kqfold.files import write_text
from kqfold.methods.fod.named import named_method
from kqfold.outputs import MASK, REPORT, OutputFolder
from kqfold.physics.responses import Responses
from kqfold.planning.choice import Rows, Tolerance, answer, choices, judged, noise_notes
from kqfold.planning.cohort import pooled
from kqfold.planning.protocols import ShortProtocol, design
from kqfold.planning.report import plan_section
from kqfold.planning.settings import LONGEST_TR, Planning, timing_file
from kqfold.planning.trials import SCORED, Pilot, try_protocols
from kqfold.preprocess.cohort_scan import CohortScan, Source, checked_scan, given_scan
from kqfold.provenance import read_json, write_sidecar
from kqfold.report.page import write_page
from kqfold.report.quality import verdict_section
from kqfold.results import Result
from kqfold.stages.derivatives import derivatives_or_problem
from kqfold.studies.comparison import DENOISED
from kqfold.tables import some, write_table

ENDINGS = {name: name for name in ("protocols.tsv", "plan.json", REPORT)}
ENDINGS |= {MASK: "desc-brain_mask.nii.gz", "scored.nii.gz": "desc-scored_mask.nii.gz"}
TABLE_ENDINGS = (".bval", ".bvec", ".b", ".dvs")
ASSUMED_TR = 4.0  # seconds: a whole brain at 2 mm, with two slices at once


@dataclass(eq=False, kw_only=True, repr=False)
class Protocols(Result):
    """Shorter protocols of a pilot scan, and their errors."""

    FILES = tuple(ENDINGS)
    SIDECAR = "plan.json"

    protocols: list[ShortProtocol]
    table: Rows  # of protocols.tsv
    scored: np.ndarray  # (X, Y, Z) bool
    tolerance: Tolerance
    title: str
    conditions: list[str]  # the notes on how the scores were made

    def _write(self, folder: Path) -> None:
        _write_scores(folder / "protocols.tsv", self.table)
        write_image(folder / "scored.nii.gz", self.scored, self.checked.scan.grid)
        for protocol in self.protocols:
            bval, bvec, mrtrix, siemens = (folder / f"{protocol.name}{ending}" for ending in TABLE_ENDINGS)
            write_fsl(protocol.gradients, self.affine, bval, bvec)
            write_mrtrix(protocol.gradients, mrtrix)
            write_dvs(protocol.gradients, siemens)
        section = plan_section("Error against scan time", self.table, self.tolerance, self.conditions)
        write_page(folder / REPORT, self.title, [verdict_section(self.quality, self.checked.scan.notes), section])


def plan(
    files: Source,
    out: Path | str,
    reading: Reading = DEFAULT_READING,
    planning: Planning | None = None,
    device: str = "cpu",
) -> tuple[str, ...]:
    """Write protocols.tsv, each protocol's gradient tables and a report into `out`, all or none of them.

    Returns notes for the user, which end in the answer. A scan too sparse to be a reference is refused.
    """
    timing = timing_file(given_scan(files).dwi)
    return _plan(files, Path(out), reading, planning or Planning(), device, timing).notes


def _plan(
    source: Source,
    out: Path,
    reading: Reading,
    planning: Planning,
    device: str,
    timing: Path | None,
    prepared: Path | None = None,
) -> Protocols:
    files, tracking = given_scan(source), planning.bundles
    inputs = [*files.paths(), *filter(None, [timing]), *(tracking.files() if tracking and not prepared else [])]
    Protocols.folder(out, inputs)  # refuses a folder before the scan is read; the tables' names are known only after
    named = {model: named_method(model, device) for model in planning.methods}
    methods = {model: (method, Responses.read(own) if own else None) for model, (method, own) in named.items()}
    tr, tr_note = _repetition_time(planning.tr, timing)
    checked = checked_scan(source, reading)
    gradients = checked.scan.gradients
    with about(files.dwi):
        protocols, unmet = design(gradients, planning)
    tables = [f"{protocol.name}{ending}" for protocol in protocols for ending in TABLE_ENDINGS]
    output = OutputFolder(out, [*Protocols.FILES, *tables], inputs)
    atlas = BundleAtlas.read(prepared) if prepared else load_bundle_atlas(tracking) if tracking else None
    with about(files.dwi):
        pilot = Pilot.of(checked, planning, atlas)
        rows, warnings = try_protocols(pilot, protocols, methods, tr)
        if all(row["status"] != SCORED for row in rows):
            raise InputError(f"Every protocol was {rows[0]['status']}")

    along = f", and along {len(pilot.tracts.tracks)} bundles" if pilot.tracts else ""
    conditions = [
        f"The pilot has {gradients}. It is scored in {pilot.white.sum():,} voxels of white matter, in "
        f"{len(pilot.slab.scored_slices)} slices{along}.",
        tr_note,
        *unmet,
        *warnings,
    ]
    if any(protocol.gradients.counts[0] == gradients.counts[0] for protocol in protocols):
        conditions.append(
            "Warning: no b=0 is left for the reference alone, so MD and density look better than they are."
        )
    table, tolerance = judged(rows, planning.tolerance), planning.tolerance
    refusals = [f"{row['protocol']} with {row['method']}" for row in rows if row["status"] != SCORED]
    refused = [f"Refused, as the status in protocols.tsv explains: {some(refusals, 3)}."] if refusals else []
    return Protocols(
        checked=checked,
        notes=(*checked.notes, *conditions, *refused, *noise_notes(table), *answer(table, tolerance)),
        inputs=inputs,
        settings={"reading": reading, "planning": planning},
        entries={
            "RepetitionTime": tr,
            "Shortest": choices(table, tolerance),
            "Volumes": {protocol.name: checked.numbers[protocol.volumes] for protocol in protocols},
            "Bundles": list(pilot.tracts.tracks) if pilot.tracts else [],
            "Scores": rows,
            "Conditions": conditions,
        },
        protocols=protocols,
        table=table,
        scored=pilot.scored(checked.scan.grid),
        tolerance=tolerance,
        title=f"Shorter protocols of {files.dwi.name}",
        conditions=conditions,
    ).saved(output)


def _repetition_time(given: float | None, timing: Path | None) -> tuple[float, str]:
    """The seconds that a volume takes, and a note on where that figure is from."""
    if given:
        return given, f"A volume takes {given:g} s, as given."
    try:
        stated = float(read_json(timing)["RepetitionTime"]) if timing else 0
    except (ValueError, LookupError, TypeError):  # it is not the scanner's, or does not say
        stated = 0
    if 0 < stated <= LONGEST_TR:
        return stated, f"A volume takes {stated:g} s, which is the RepetitionTime of the scan's JSON file."
    return ASSUMED_TR, (
        f"Warning: the repetition time is not known, so scan times assume {ASSUMED_TR:g} s a volume. "
        "Give it with --tr (in a config, `tr`). Shares of the pilot's time hold either way."
    )


def _write_scores(path: Path, rows: Rows) -> None:
    """Rounded, and with the columns in the order of a row that has them all."""
    rounded = [{key: round(cell, 5) if isinstance(cell, float) else cell for key, cell in row.items()} for row in rows]
    write_table(path, rounded, list(max(rows, key=len, default=["protocol", "method"])))


def plan_scan(
    scan: CohortScan, planning: Planning, timing: Path | None, prepared: Path | None, device: str, sidecar: Path
) -> list[Path]:
    """The workflow's `plan` for one scan, whose files are named as BIDS derivatives beside `sidecar`."""

    def write(folder: Path) -> None:
        _plan(scan, folder, scan.reading, planning, device, timing, prepared)

    return derivatives_or_problem(scan, write, sidecar, ENDINGS)


def plan_cohort(
    name: str,
    sidecars: Mapping[str, Path],
    tolerance: Tolerance,
    simulated: bool,
    denoised: bool,
    means: Path,
    scans: Path,
    sidecar: Path,
    section: Path,
) -> None:
    """Write a cohort's mean scores, each scan's own, and their section of the report. `sidecars` are `plan_scan`'s."""
    found = {scan: content for scan, path in sidecars.items() if "Problem" not in (content := read_json(path))}
    own = {scan: content["Scores"] for scan, content in found.items()}
    rows, partial = pooled(own, tolerance)
    table = judged(rows, tolerance)
    said = (note for content in found.values() for note in content["Conditions"] if note.startswith("Warning"))
    notes = [
        f"Scores are means over {len(found)} pilot scan(s).",
        *dict.fromkeys(said),
        *[f"Warning: {DENOISED}"] * denoised,
    ]
    if partial:
        notes.append(
            f"Warning: left out, because not every scan has them: {some(partial)}. scans.tsv has their scores."
        )
    _write_scores(means, table)
    _write_scores(scans, [{"scan": scan, **row} for scan, each in own.items() for row in judged(each, tolerance)])
    entries = {"Shortest": choices(table, tolerance), "Notes": [*notes, *noise_notes(table), *answer(table, tolerance)]}
    write_sidecar(sidecar, sidecars.values(), {"tolerance": tolerance}, **entries)
    write_text(section, plan_section(f"{name}: shorter protocols", table, tolerance, notes, simulated))
