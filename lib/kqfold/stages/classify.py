"""A trained classifier on new scans, from files to files."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kqfold.bundles.settings import Tracking
from kqfold.data.files import Reading, ScanFiles
from kqfold.errors import InputError
from kqfold.outputs import TRACT_FILES, OutputFolder
from kqfold.provenance import write_sidecar
from kqfold.sources.afq import Length
from kqfold.stages.tracts import extract_tracts, report_tracts
from kqfold.studies.classify.extracted import ProfileSource, read_tracts
from kqfold.studies.classify.predict import NOTICE, InsufficientCoverage, check_tracts, load_model, predict
from kqfold.studies.classify.settings import stored_extraction
from kqfold.tracts.settings import TRACTS
from kqfold.training.model import read_part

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
    """Extract a scan's tracts and score them. `atlas` and `template` replace the model's own."""
    output = OutputFolder(Path(out), (*TRACT_FILES, PREDICTION), files.found().paths())
    classifier = load_model(model, device)
    settings = stored_extraction(model, classifier.facts)
    if isinstance(settings, Tracking):
        given = {"atlas": atlas, "template": template}
    else:
        check_tracts(classifier, "a scan's SMATT profiles", TRACTS)
        given = {"folder": atlas, "template": template}
    if atlas or template:
        settings = settings.model_copy(update={"stand_in": False, **{key: path for key, path in given.items() if path}})
    try:
        settings.files()
    except InputError as error:
        raise InputError(f"{error} --atlas and --template replace the model's own.") from None
    with output.writing() as scratch:
        if isinstance(settings, Tracking):
            # By name, so that a change to the tracker or to kqnet reruns no job that only scores profiles.
            extract_bundles = pkgutil.resolve_name("kqfold.stages.bundles:extract_bundles")
            notes = extract_bundles(files, reading, settings, scratch, device=device)
        else:
            notes = extract_tracts(files, reading, settings, scratch)
        try:
            prediction = predict(classifier, *read_tracts(scratch))
        except InsufficientCoverage as error:
            raise InputError(f"{files.dwi}: {error} `kqfold tracts` draws the overlay.") from None
        prediction["warnings"] = list(dict.fromkeys([*notes, *prediction["warnings"]]))
        write_sidecar(scratch / PREDICTION, [*files.found().paths(), model], {"atlas": settings}, **prediction)
        report_tracts({files.dwi.name: scratch}, scratch / "report.html", f"kqfold classify: {files.dwi.name}")
    return prediction


def classify_extracted(model: Path, scans: ProfileSource, outs: Sequence[Path]) -> None:
    """Write each scan's prediction. One that covers too little gets the reason and no score, and stops no other."""
    classifier = load_model(model)
    for scan, out in zip(scans.read(), outs, strict=True):
        if scan.length and "length" in classifier.facts:
            scan.length.check_against(read_part(model, "facts.length", Length, classifier.facts["length"]))
        try:
            prediction = predict(classifier, scan.profiles, scan.protocol)
        except InsufficientCoverage as error:
            prediction = {"notice": NOTICE, **dict.fromkeys(SUMMARY), "warnings": [f"Not scored. {error}"]}
            prediction["Problem"] = str(error)
        prediction["warnings"] = [*scan.warnings, *prediction["warnings"]]
        summary = {key: prediction[key] for key in SUMMARY}
        write_sidecar(out, [model], {}, **prediction, Summary=summary, Notes=[*prediction["warnings"], NOTICE])
