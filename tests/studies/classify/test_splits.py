import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.errors import InputError
from kqfold.studies.classify.dataset import Member
from kqfold.studies.classify.splits import rounds, shuffled


def unrelated(patients, controls, site=lambda number: {}):
    return [Member(str(n), str(n), str(n), n < patients, site(n)) for n in range(patients + controls)]


def families(seed):
    """Up to three sessions a person, at any site, and families that may hold both labels."""
    random, members = np.random.default_rng(seed), []
    for person in range(40):
        family = str(random.integers(60))
        for session in range(random.integers(1, 4)):
            site = {"site": random.choice(["A", "a", "B", "C", "D", "E"])}
            members.append(Member(f"{person}-{session}", str(person), family, person % 2 == 0, site))
    return members


@given(st.integers(0, 1000), st.sampled_from(["cv", "60/40", "90/10", "sites"]))
def test_no_family_is_on_both_sides(seed, scheme):
    members = families(seed)
    family = np.array([member.family for member in members])
    drawn = rounds(members, scheme, folds=4, repeats=2, seed=seed)
    assert len(drawn) == (2 if scheme == "cv" else 1)
    for splits in drawn:
        assert all(set(family[split.train]).isdisjoint(family[split.test]) for split in splits)
        assert set(sum(split.test for split in splits)) == ({1} if scheme in ("cv", "sites") else {0, 1})


@pytest.mark.parametrize(("scheme", "counts"), [("cv", [6, 4]), ("60/40", [12, 8]), ("90/10", [3, 2])])
def test_splits_are_stratified(scheme, counts):
    labels = np.arange(50) < 20
    for split in rounds(unrelated(20, 30), scheme, 5, 1, 0)[0]:
        assert np.bincount(labels[split.test]).tolist() == counts


def test_repeats_differ_and_a_seed_repeats():
    first, again = (np.array([each[0].test for each in rounds(unrelated(20, 30), "cv", 5, 2, 0)]) for _ in range(2))
    assert (first == again).all()
    assert (first[0] != first[1]).any()


def test_sites_that_follow_the_labels_cannot_be_left_out():
    assert rounds(unrelated(6, 6, lambda n: {"site": "AB"[n < 6]}), "sites", 5, 1, 0) == []
    assert len(rounds(unrelated(6, 6, lambda n: {"site": "ABb"[n % 3]}), "sites", 5, 1, 0)[0]) == 2


def test_too_few_subjects_are_refused():
    with pytest.raises(InputError, match="2 scans of patients and 9 of controls"):
        rounds(unrelated(2, 9), "cv", 5, 1, 0)


def test_shuffling_moves_whole_people_and_keeps_their_counts():
    members = families(0)
    before, after = (
        {(member.subject, member.patient) for member in each}
        for each in (members, shuffled(members, np.random.default_rng(0)))
    )
    assert before != after
    assert len(after) == 40
    assert sum(patient for _, patient in after) == 20
