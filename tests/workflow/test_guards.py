import subprocess
import sys
from pathlib import Path

import pytest

from kqfold.config import validate
from kqfold.errors import InputError
from kqfold.methods import trust
from kqfold.training.model import write_model
from kqfold.workflow.guards import check_run
from kqfold.workflow.leakage import split_warnings
from kqfold.workflow.plan import Plan

FOD = {"task": "fod", "cohort": "a", "samplings": [0.11], "methods": ["mvvs"]}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trust, "_trusted", set())


def table(name, images, family="{}"):
    """A cohort of these subjects, whose images have these contents."""
    Path(name).mkdir()
    for file, content in [("bvals", ""), ("bvecs", ""), *((f"{key}.nii", text) for key, text in images.items())]:
        Path(name, file).write_text(content)
    rows = [f"{subject},{subject}.nii,{family.format(subject)}\n" for subject in images]
    Path(name, "scans.csv").write_text("subject,dwi,family\n" + "".join(rows))
    return {"source": "table", "table": f"{name}/scans.csv"}


def checked(**config):
    plan = Plan(validate(config), offline=True)
    trust.trust(plan.config.own_methods)
    check_run(plan)
    return split_warnings(plan)


def test_a_copy_of_an_image_is_refused_within_a_cohort_and_across_two():
    cohorts = {"a": table("a", {"1": "one", "2": "two", "3": "six"}), "b": table("b", {"7": "ten", "8": "two"})}
    assert checked(cohorts=cohorts, studies={"s": FOD}) == []
    with pytest.raises(InputError, match=r"a/sub-2 \(a/2\.nii\), b/sub-8 \(b/8\.nii\) are identical"):
        checked(cohorts=cohorts, studies={"s": FOD | {"test_cohort": "b"}})
    Path("a/3.nii").write_text("one")
    with pytest.raises(InputError, match=r"a/sub-1 .* a/sub-3 .* are identical"):
        checked(cohorts=cohorts, studies={"s": FOD})


def test_one_table_cannot_give_a_person_to_both_cohorts_in_two_spellings():
    whole = table("a", {"P01": "one", "2": "two", "p01": "six"})
    cohorts = {"a": whole | {"subjects": ["P01", "2"]}, "b": whole | {"subjects": ["p01"]}}
    with pytest.raises(InputError, match="is in both the training cohort and a test cohort"):
        checked(cohorts=cohorts, studies={"s": FOD | {"test_cohort": "b"}})


def test_ids_and_families_that_two_tables_share_are_said():
    cohorts = {"a": table("a", {"P1": "one", "2": "two"}, "F{}"), "b": table("b", {"p1": "six", "3": "ten"}, "f2")}
    (warning,) = checked(cohorts=cohorts, studies={"s": FOD | {"test_cohort": "b"}})
    assert "both have family f2, subject p1." in warning


def test_hcp_without_families_is_said_only_where_it_is_split():
    hcp = {"source": "hcp", "subjects": [100001, 100002, 100003], "endpoint": "http://127.0.0.1:9"}
    assert checked(cohorts={"a": hcp}, apply={"x": {"cohort": "a", "model": "csd"}}) == []
    assert "twins and siblings" in checked(cohorts={"a": hcp}, studies={"s": FOD})[0]
    Path("twins.csv").write_text("Subject,Family_ID\n100001,A\n100002,B\n100003,C\n")
    assert checked(cohorts={"a": hcp | {"participants": "twins.csv"}}, studies={"s": FOD}) == []


@pytest.mark.parametrize("name", ["report.html", "metrics.tsv"])
def test_another_analysis_in_results_is_not_replaced(name):
    Path("results").mkdir()
    Path("results", name).write_text("mine")
    with pytest.raises(InputError, match=f"would replace results/{name}"):
        checked(cohorts={"a": table("a", {"1": "one"})})


def test_a_run_imports_nothing_on_a_models_word_and_needs_no_home_folder(monkeypatch):
    write_model(Path("yaml"), {"task": "fod", "architecture": {"method": "yaml.net:Net"}}, {})  # a library's name
    for name in ("__init__.py", "net.py"):
        Path("yaml", name).write_text("open('ran', 'w')")
    config = {"cohorts": {"a": table("a", {"1": "one"})}, "apply": {"x": {"cohort": "a", "model": "yaml"}}}
    Path("config.yaml").write_text(repr(config))
    Path("home").touch()  # no folder can be made there, even by root
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    done = subprocess.run([Path(sys.executable).with_name("kqfold"), "run", "-c1"], capture_output=True, text=True)
    assert "`trust: [yaml.net:Net]` in a config" in done.stderr
    assert not Path("ran").exists()
    assert checked(**config, trust=["yaml.net:Net"]) == []
