import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.errors import InputError
from kqfold.sources.base import Entry
from kqfold.studies.settings import Split


@given(st.integers(12, 40), st.integers(0, 99))
def test_sessions_and_families_stay_together_whatever_the_order(count, seed):
    entries = [
        Entry(f"{number:03}", None, session, attributes={"family": str(number // 2)} if number % 5 else {})
        for number in range(count)
        for session in ("a", "b")
    ]
    parts = Split(seed=seed).divide(entries, with_test=True)
    assert parts == Split(seed=seed).divide(entries[::-1], with_test=True)
    assert sorted(entry.stem for part in parts.values() for entry in part) == [entry.stem for entry in entries]
    for key in ("subject", "family"):
        sets = [{getattr(entry, key) for entry in part} for part in parts.values()]
        assert all(sets)
        assert sum(map(len, sets)) == len(set.union(*sets))


def test_counts_and_shares():
    entries = [Entry(str(number), None) for number in range(432)]
    parts = Split(validation=0.05, test=40).divide(entries, with_test=True)
    assert {part: len(members) for part, members in parts.items()} == {"test": 40, "validation": 22, "train": 370}
    with pytest.raises(InputError, match="no one to train on"):
        Split(validation=1, test=1).divide(entries[:2], with_test=True)
