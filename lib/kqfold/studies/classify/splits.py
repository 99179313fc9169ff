"""Ways to divide a study's scans. A person's sessions, and a family's members, always stay on one side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kqfold.errors import InputError
from kqfold.studies.classify.covariates import categories
from kqfold.studies.classify.dataset import Member

TEST_SHARES = {"60/40": 0.4, "90/10": 0.1}
MIN_TRAINING_SCANS = 2  # scans with each label


@dataclass(frozen=True, eq=False)
class Fold:
    """The scans that one model is trained on, and those that it is tested on."""

    train: np.ndarray  # (S,) flags
    test: np.ndarray


def divide(members: Sequence[Member], scheme: str, folds: int, random: np.random.Generator) -> list[Fold]:
    """One round of a scheme, in which no scan is tested twice. `sites` gives none where it can't be done."""
    labels = np.array([member.patient for member in members])
    own = np.array([not member.external for member in members])
    family = np.unique([f"{member.external} {member.family}" for member in members], return_inverse=True)[1]
    if scheme == "external":
        tests = [~own]
    elif scheme == "sites":
        tests = [site & own for site in categories([member.attributes for member in members], "site").values()]
    else:
        # Families in order of their label, and at random within it, so that every k-th makes a stratified fold.
        share = np.bincount(family, labels) / np.bincount(family)
        order = random.permutation(np.unique(family[own]))
        order = order[np.argsort(share[order], kind="stable")]
        if scheme == "cv":
            test_families = [order[fold::folds] for fold in range(folds)]
        else:
            groups = order[share[order] < 0.5], order[share[order] >= 0.5]
            test_families = [
                np.concatenate([random.permutation(g)[: max(round(len(g) * TEST_SHARES[scheme]), 1)] for g in groups])
            ]
        tests = [np.isin(family, families) for families in test_families]
    # A relative, or another session, at a different site is not trained on either.
    splits = [Fold(own & ~np.isin(family, family[test]), test) for test in tests if test.any()]
    usable = [split for split in splits if np.bincount(labels[split.train], minlength=2).min() >= MIN_TRAINING_SCANS]
    tested = {bool(label) for split in usable for label in labels[split.test]}
    if len(usable) == len(splits) and len(tested) == 2:
        return splits
    if scheme == "sites":
        return []
    raise InputError(
        f"{np.count_nonzero(labels & own)} scans of patients and {np.count_nonzero(~labels & own)} of controls, from "
        f"{len(set(family[own]))} unrelated people, are too few for the split {scheme}: it needs "
        f"{MIN_TRAINING_SCANS} of each to train on and one of each to test. Add subjects."
    )


def rounds(members: Sequence[Member], scheme: str, folds: int, repeats: int, seed: int) -> list[list[Fold]]:
    """A scheme's rounds. They depend on no method, so all methods face the same ones."""
    count = repeats if scheme == "cv" else 1
    drawn = [divide(members, scheme, folds, np.random.default_rng([seed, repeat])) for repeat in range(count)]
    return [splits for splits in drawn if splits]


def shuffled(members: Sequence[Member], random: np.random.Generator) -> list[Member]:
    """The members with labels exchanged between whole families, or between people if any family has both labels."""
    own = [member for member in members if not member.external]
    by_family = len({(member.family, member.patient) for member in own}) == len({member.family for member in own})
    units = [member.family if by_family else member.subject for member in members]
    labels = {unit: member.patient for unit, member in zip(units, members, strict=True) if not member.external}
    drawn = dict(zip(labels, random.permutation(list(labels.values())).tolist(), strict=True))
    return [
        member if member.external else replace(member, patient=drawn[unit])
        for unit, member in zip(units, members, strict=True)
    ]
