"""The workflow plans by the registry's records, so each must say what its class does."""

import pytest

from kqfold.methods.base import Method
from kqfold.methods.registry import METHODS


@pytest.mark.parametrize(("task", "name"), [(task, name) for task in METHODS for name in METHODS[task]])
def test_a_record_agrees_with_its_class(task, name):
    record, kind = METHODS[task][name], Method.for_task(task).find(name)
    assert record.is_seeded == bool(kind.recipes)
    if task == "classify":
        assert record.reads == kind.reads
    if task == "upsample":
        assert record.needs == ("structural" if kind.structural else {"fods": "fods", "noddi": "noddi"}.get(kind.gives))
