"""From each scan's profiles and its row of the subject table to a classification study's dataset."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kqfold.data.protocol import group_names
from kqfold.errors import InputError
from kqfold.studies.classify.confounds import confound_warning
from kqfold.studies.classify.dataset import Dataset, Member, Metadata
from kqfold.studies.classify.extracted import DIRECTIONS, PROTOCOL, ProfileSource, ScanProfiles
from kqfold.studies.classify.labels import read_labels
from kqfold.studies.classify.profiles import resample_profiles
from kqfold.studies.classify.settings import ClassifyStudy
from kqfold.studies.classify.splits import rounds
from kqfold.tables import some
from kqfold.tracts.profiles import Profiles


def gather_dataset(study: ClassifyStudy, cohorts: Sequence[ProfileSource], out: Path) -> None:
    """Write the study's `Dataset` to `out`, and warn of confounds. `cohorts` are its own, then any test cohort."""
    dataset = gather(study, *(cohort.read() for cohort in cohorts))
    for note in filter(None, [confound_warning(dataset), *dataset.about.notes]):
        print(note, file=sys.stderr)
    dataset.write(out)


def gather(study: ClassifyStudy, scans: Sequence[ScanProfiles], test: Sequence[ScanProfiles] = ()) -> Dataset:
    """`test` holds the scans of the study's separate test cohort. Whoever is left out is named in the notes."""
    first = scans[0].profiles
    tracts, positions = study.tracts or first.tracts, study.positions or first.tensors.shape[1]
    if (length := scans[0].length) and test and test[0].length:
        test[0].length.check_against(length)
    labels = read_labels([scan.entry for scan in scans], study.label, study.patients, study.controls)
    members, kept, notes, trained_on = [], [], [], set()
    groups = group_names({str(scan.protocol): scan.protocol for scan in (*scans, *test) if scan.protocol})
    for external, cohort in enumerate([scans, test] if test else [scans]):
        known = read_labels([scan.entry for scan in cohort], study.label, labels.patients, labels.controls)
        if known.left_out:
            notes.append(f"Left out, as neither {labels.patients} nor {labels.controls}: {some(known.left_out, 30)}.")
        for scan in (scan for scan in cohort if scan.entry.subject in known.of):
            entry, profiles = scan.entry, resample_profiles(scan.profiles, tracts, positions)
            if (coverage := profiles.covered.mean()) < study.least_coverage:
                notes.append(
                    f"Left out: {entry.stem} covers {coverage:.0%} of the positions. {' '.join(profiles.flags)}"
                )
                continue
            patient, attributes = known.of[entry.subject], dict(entry.attributes)
            if protocol := scan.protocol:
                attributes |= {PROTOCOL: groups[str(protocol)], DIRECTIONS: str(sum(protocol.directions))}
                trained_on |= set() if external else {protocol}
            members.append(Member(entry.stem, entry.subject, entry.family, patient, attributes, bool(external)))
            kept.append(profiles)
    if len({member.patient for member in members if not member.external}) < 2:
        raise InputError(f"Too few scans cover the tracts to compare two groups. {' '.join(notes[:5])}")
    if test and not any(member.external for member in members):
        raise InputError(f"No scan of the test cohort covers the tracts. {' '.join(notes[-5:])}")
    _check_distinct(members, kept)
    for scheme in study.schemes:
        drawn = rounds(members, scheme, study.folds, study.repeats, study.seed)
        if not drawn and any("site" in member.attributes for member in members):
            notes.append("No leave-one-site-out: without one of the sites, too few of a group remain to train on.")

    arrays = {"tensors": np.array([profiles.tensors for profiles in kept], np.float32)}
    if all(profiles.odfs is not None for profiles in kept):
        arrays["odfs"] = np.array([profiles.odfs for profiles in kept], np.float32)
    key = "bundle_settings" if study.bundles else "atlas_settings"
    origin: dict[str, Any] = {"atlas": first.atlas, key: study.extraction.absolute().model_dump(mode="json")}
    if length:
        origin["length"] = asdict(length)
    origin["protocols"] = [asdict(protocol) for protocol in sorted(trained_on)]
    covariates = study.chosen_covariates([scan.entry for scan in scans])
    about = Metadata(members, list(kept[0].tracts), labels.patients, labels.controls, covariates, origin, notes)
    dataset = Dataset(about, arrays)
    if covariates:
        dataset.inputs("covariates")  # refuses an age that is no number, before any training
    return dataset


def _check_distinct(members: Sequence[Member], profiles: Sequence[Profiles]) -> None:
    """A copy of a scan under another ID, or in the test cohort, would be tested after it was trained on."""
    owners: dict[bytes, Member] = {}
    for member, each in zip(members, profiles, strict=True):
        first = owners.setdefault(np.nan_to_num(each.tensors).tobytes(), member)
        if (first.subject, first.external) != (member.subject, member.external):
            names = " and ".join(scan.name + " of the test cohort" * scan.external for scan in (first, member))
            raise InputError(f"{names} have identical profiles, so one is a copy of the other. Remove one.")
