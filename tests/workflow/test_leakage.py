from pathlib import Path

import pytest

from kqfold.config import validate
from kqfold.errors import InputError
from kqfold.studies.people import subjects_to_record
from kqfold.training.model import write_model
from kqfold.workflow.leakage import check_starts, training_people
from kqfold.workflow.plan import Plan

COHORTS = {name: {"source": "simulated", "subjects": 10} for name in "ab"}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(start=None, **given):
    return {"task": "fod", "cohort": "a", "samplings": [0.11], "methods": [{"method": "mvvs", "start": start}]} | given


def plan(cohorts=COHORTS, **studies):
    made = Plan(validate({"cohorts": cohorts, "studies": studies}), offline=True)
    check_starts(made)
    return made


def test_a_start_that_has_seen_a_test_subject_is_refused_even_through_another_model():
    write_model(
        Path("first"), {"facts": {"seen_people": subjects_to_record(training_people(plan(s=study()), "s"), None)}}, {}
    )
    assert "subject" not in Path("first/model.json").read_text()
    tuned = training_people(plan(s=study("first", cohort="b")), "s")
    write_model(Path("second"), {"facts": {"seen_people": subjects_to_record(tuned, Path("first"))}}, {})
    for start in ("first", "second"):
        plan(s=study(start))  # the same split tests the same unseen people
        plan({"a": COHORTS["a"] | {"seed": 1}}, s=study(start, split={"test": 5}))  # the same IDs, of other people
        for leaking in ({"split": {"test": 5}}, {"cohort": "b", "test_cohort": "a"}):
            with pytest.raises(InputError, match=f"mvvs starts from {start}, which was trained on subject 0"):
                plan(s=study(start, **leaking))


def test_a_start_that_the_run_has_yet_to_make_is_judged_by_its_study():
    start = "results/studies/first/models/11pct/mvvs"
    plan(first=study(), second=study(start))
    with pytest.raises(InputError, match=r"studies\.second: mvvs starts from"):
        plan(first=study(), second=study(start, split={"test": 5}))


def test_a_model_that_records_no_one_is_taken_on_trust():
    write_model(Path("old"), {"facts": {}}, {})
    assert plan(s=study("old")).config.studies["s"].method("mvvs").start == Path("old")
