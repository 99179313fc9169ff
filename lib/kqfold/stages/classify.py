"""A trained classifier on new scans, from files to files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kqfold.data.files import Reading, ScanFiles
from kqfold.errors import InputError
from kqfold.files import whole_folder
from kqfold.provenance import write_json, write_sidecar
from kqfold.stages.fod import check_folder
from kqfold.stages.tracts import extract_tracts, report_tracts
from kqfold.tables import write_table
from kqfold.tasks.classify.extracted import Extracted, read_extraction
from kqfold.tasks.classify.predict import NOTICE, check_tracts, load_model, predict
from kqfold.tracts.settings import TRACTS, Atlas

PREDICTION = "prediction.json"
SUMMARY = "predicted", "score", "log_odds", "coverage"


def classify_scan(
    files: ScanFiles,
    reading: Reading,
    model: Path,
    out: Path,
    atlas: Path | None = None,
    template: Path | None = None,
    device: str = "cpu",
) -> dict[str, Any]:
    """Extract a scan's tracts and score them. `atlas` and `template` replace the paths that the model was trained with."""
    check_folder(out)
    classifier = load_model(model, device)
    check_tracts(classifier, "a scan's SMATT profiles", TRACTS)
    settings = Atlas.model_validate(classifier.facts["atlas_settings"])
    if atlas or template:
        settings = Atlas(folder=atlas or settings.folder, template=template or settings.template)
    with whole_folder(out) as scratch:
        notes = extract_tracts(files, reading, settings, scratch)
        prediction = predict(classifier, *read_extraction(scratch))
        prediction["warnings"] = list(dict.fromkeys([*notes, *prediction["warnings"]]))
        write_sidecar(scratch / PREDICTION, [*files.found().paths(), model], {"atlas": settings}, **prediction)
        report_tracts({files.dwi.name: scratch}, scratch / "report.html", f"kqfold classify: {files.dwi.name}")
    return prediction


def classify_cohort(model: Path, scans: Sequence[Extracted], out: Path, device: str = "cpu") -> list[dict[str, Any]]:
    """Write each scan's prediction and one table of all. A scan that can't be scored gets the reason, and no score."""
    classifier = load_model(model, device)
    check_tracts(classifier, scans[0].profiles.atlas, scans[0].profiles.tracts)
    rows = []
    with whole_folder(out) as scratch:
        for scan in scans:
            try:
                prediction = predict(classifier, scan.profiles, scan.acquisition)
            except InputError as error:
                prediction = {"notice": NOTICE, **dict.fromkeys(SUMMARY), "warnings": [f"Not scored. {error}"]}
            write_json(scratch / scan.entry.folder / f"{scan.entry.stem}_{PREDICTION}", prediction)
            named = {"subject": scan.entry.subject, "session": scan.entry.session, "run": scan.entry.run}
            summary = {key: prediction[key] for key in SUMMARY}
            rows.append(named | summary | {"warnings": " ".join(prediction["warnings"]), "notice": NOTICE})
        write_table(scratch / "predictions.tsv", rows)
    return rows
