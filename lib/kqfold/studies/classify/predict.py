"""A trained model on a new scan: what it records of its training, and what it checks before it answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.data.gradients import same_shell
from kqfold.data.protocol import VOXEL_RATIO, Protocol
from kqfold.errors import InputError
from kqfold.methods.classify.base import Classifier
from kqfold.studies.classify.confounds import predictive_confounds
from kqfold.studies.classify.dataset import Dataset, people
from kqfold.studies.classify.profiles import resample_profiles
from kqfold.tables import some
from kqfold.tracts.profiles import Profiles

NOTICE = "For research only. This is not a diagnosis, and must not guide anyone's care."
OUTLIER_RATIO = 1.5  # a scan this many times further from the training mean than any training scan draws a warning


class InsufficientCoverage(InputError):
    """The scan covers too little of the tracts. It is a fault of one scan, not of the choice of model."""


def training_facts(dataset: Dataset, scans: np.ndarray, classifier: Classifier) -> dict[str, Any]:
    """For model.json. It names no subject."""
    about = dataset.about
    members = [member for member, chosen in zip(about.members, scans, strict=True) if chosen]
    labels = [members[first].patient for first in people(members)[0]]
    facts = {"notice": NOTICE, "patients": about.patients, "controls": about.controls, "tracts": about.tracts}
    counts = {"people": {about.patients: sum(labels), about.controls: len(labels) - sum(labels)}}
    if classifier.reads == "covariates":
        return facts | counts | {"covariates": about.covariates}
    farthest = max(_distance_from_mean(classifier, inputs) for inputs in dataset.inputs(classifier.reads)[scans])
    return facts | counts | about.origin | {"farthest": farthest, "confounds": predictive_confounds(dataset)}


def _distance_from_mean(classifier: Classifier, inputs: np.ndarray) -> float:
    """The median, over the positions that it has, of a scan's distance from the training mean, entry by entry."""
    squared = np.square(np.where(classifier.seen, inputs - classifier.typical, np.nan))
    return float(np.nanmedian(np.sqrt(squared.sum(tuple(range(2, squared.ndim))))))


def load_model(folder: Path, device: str = "cpu") -> Classifier:
    """Load a classifier that can score a new scan."""
    classifier = Classifier.load(folder, device)
    if classifier.reads == "covariates":
        raise InputError(f"{folder} is the covariates baseline, which reads no scan. Choose another model.")
    return classifier


def check_tracts(classifier: Classifier, atlas: str, tracts: tuple[str, ...]) -> None:
    """Refuse the `tracts` of the atlas so named if they lack any that the classifier reads."""
    facts = classifier.facts
    held = {name.casefold() for name in tracts}
    if absent := [name for name in facts["tracts"] if name.casefold() not in held]:
        raise InputError(
            f"The model was trained on {facts['atlas']} and reads {some(absent, 3)}, which are not in {atlas}. "
            "Apply it to profiles of the same kind, or train a model on these."
        )


def predict(classifier: Classifier, profiles: Profiles, protocol: Protocol | None) -> dict[str, Any]:
    """The content of prediction.json. Raises InputError for profiles that the model can't serve."""
    facts = classifier.facts
    check_tracts(classifier, profiles.atlas, profiles.tracts)
    profiles = resample_profiles(profiles, facts["tracts"], classifier.shape["positions"])
    if (inputs := getattr(profiles, classifier.reads)) is None:
        raise InputError(f"{classifier.label} reads ODFs, and {profiles.atlas} have none. Choose another model.")
    known = classifier.seen.reshape(profiles.covered.shape)
    if (coverage := float((profiles.covered & known).mean())) < facts["least_coverage"]:
        raise InsufficientCoverage(
            f"The scan covers {coverage:.0%} of the model's positions, and it needs {facts['least_coverage']:.0%}. "
            f"{' '.join(profiles.flags)} Use a scan that covers the tracts."
        )
    log_odds = float(classifier.predict(inputs[None])[0])
    shares = classifier.explain(inputs[None])[0].sum(1)
    warnings = [*profiles.flags, *_unlike_training(facts, profiles.atlas, protocol)]
    if missing := np.count_nonzero(known & ~profiles.covered):
        warnings.append(f"{missing} of {known.size} positions are missing, and took the training scans' mean.")
    if (distance := _distance_from_mean(classifier, inputs)) > OUTLIER_RATIO * facts["farthest"]:
        warnings.append(
            f"The scan is {distance / facts['farthest']:.1f} times further from the training scans' mean than any of "
            "them was. The score may reflect its scanner or processing rather than the person."
        )
    return {
        "notice": NOTICE,
        "predicted": facts["patients"] if log_odds > 0 else facts["controls"],
        "log_odds": log_odds,
        "score": float(0.5 + 0.5 * np.tanh(log_odds / 2)),
        "score_means": f"Above 0.5 favours {facts['patients']} over {facts['controls']}. It is not a calibrated risk.",
        "coverage": coverage,
        "log_odds_by_tract": dict(zip(facts["tracts"], shares.tolist(), strict=True)),
        "warnings": warnings,
        "model": {"method": classifier.label} | {key: facts[key] for key in ("people", "simulated", "held_out")},
    }


def _unlike_training(facts: Mapping[str, Any], atlas: str, protocol: Protocol | None) -> list[str]:
    warnings = ["The model was trained on simulated subjects: it says nothing of real ones."] * facts["simulated"]
    if confounds := facts.get("confounds"):
        warnings.append(
            f"In training, the label could be told from {', '.join(confounds)}. The score may reflect that."
        )
    if atlas != facts["atlas"]:
        warnings.append(f"The tracts are from {atlas}, and the model's were from {facts['atlas']}.")
    if protocol and (theirs := _other_protocols(facts, protocol)):
        warnings.append(
            f"The scan has {protocol}, and the training scans had {theirs}. The score may reflect that difference."
        )
    return warnings


def _other_protocols(facts: Mapping[str, Any], protocol: Protocol) -> str | None:
    """The training scans' protocols, unless one of them is, as a whole, like this."""
    if "protocols" in facts:
        trained = [Protocol.from_json(fields) for fields in facts["protocols"]]
        return None if any(map(protocol.is_like, trained)) else " or ".join(map(str, trained))
    # A model of version 0.1.0 lists only the b-values and the mean voxel sizes that it met.
    shells, voxels = np.array(facts["shells"]), np.array(facts["voxel_sizes"])
    matched = same_shell(np.array(protocol.shells)[:, None], shells)
    ratios = np.cbrt(np.prod(protocol.voxel_mm)) / voxels
    is_like = matched.any(0).all() and matched.any(1).all() and (np.maximum(ratios, 1 / ratios) <= VOXEL_RATIO).any()
    listed = [some(f"{value:g}" for value in values) for values in (shells, voxels)]
    return None if is_like or not len(shells) else f"b={listed[0]}; {listed[1]} mm"
