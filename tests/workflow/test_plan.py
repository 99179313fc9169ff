import re
import subprocess
from pathlib import Path

import pytest

from kqfold.cli.run import snakemake_command
from kqfold.config import validate
from kqfold.errors import InputError
from kqfold.provenance import write_json, write_sidecar
from kqfold.workflow.plan import Plan, inputs_of

STUDY = {"task": "fod", "cohort": "a", "split": {"validation": 0}, "samplings": [0.11], "methods": ["mvvs"]}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_tree(folder, *scans):
    for subject, session in scans:
        stem = Path(f"{folder}/sub-{subject}/ses-{session}/dwi/sub-{subject}_ses-{session}_dwi")
        stem.parent.mkdir(parents=True)
        for ending in (".nii", ".bval", ".bvec"):
            stem.with_suffix(ending).touch()
    return {"source": "bids", "folder": folder}


def plan(**config):
    return Plan(validate(config), offline=True)


def plan_pair(a, b):
    return plan(cohorts={"a": a, "b": b}, studies={"fod": STUDY | {"test_cohort": "b"}})


def test_an_hcp_subject_or_family_may_not_both_train_and_test():
    Path("twins.csv").write_text("Subject,Family_ID\n100001,A\n100002,B\n100003,B\n100004,C\n")
    hcp = {"source": "hcp", "subjects": [100001, 100002]}
    with pytest.raises(InputError, match="subject 100002 is in both"):
        plan_pair(hcp, hcp | {"subjects": [100002, 100004]})
    hcp["participants"] = "twins.csv"
    with pytest.raises(InputError, match="family B is in both"):
        plan_pair(hcp, hcp | {"subjects": [100003]})
    assert plan_pair(hcp, hcp | {"subjects": [100004]}).members("fod", "test") == [("b", "sub-100004/dwi/sub-100004")]


def test_another_session_is_no_test_subject_but_another_datasets_id_is():
    tree = make_tree("one", ("01", "a"), ("01", "b"))
    with pytest.raises(InputError, match="subject 01 is in both"):
        plan_pair(tree | {"select": {"ses": "a"}}, tree | {"select": {"ses": "b"}})
    assert len(plan_pair(tree, make_tree("two", ("01", "a"))).members("fod", "test")) == 1


def test_the_lender_of_the_gradient_table_is_the_first_scan_whatever_ran_before():
    cohorts = {"real": make_tree("one", ("02", "a")), "a": {"source": "simulated", "subjects": 2, "like": "real"}}
    write_sidecar(
        Path("results/sourcedata/a/sub-001_dwi.json"), plan(cohorts=cohorts).reference_scans["a"].files.paths(), {}
    )
    make_tree("one", ("01", "a"))
    assert plan(cohorts=cohorts).reference_scans["a"].files.dwi.name == "sub-01_ses-a_dwi.nii"


def test_a_scan_is_read_by_the_cohorts_settings_then_its_row_then_its_own():
    tree = make_tree("one", ("01", "a"), ("01", "b"), ("02", "a"))
    Path("one/participants.tsv").write_text("participant_id\tb0_threshold\nsub-01\t20\nsub-02\tn/a\n")
    own = {"01": {"gradient_axes": "-x,y,z"}, "sub-01_ses-b": {"gradient_axes": "x,-y,z", "b0_threshold": 30}}
    made = plan(cohorts={"a": tree | {"reading": {"b0_threshold": 10}, "scan_reading": own}})
    readings = [made.raw("a", scan).reading for scan in made.scans["a"]]
    assert [(each.b0_threshold, each.gradient_axes) for each in readings] == [
        (20, "-x,y,z"),
        (30, "x,-y,z"),
        (10, "check"),
    ]
    made = plan(cohorts={"a": tree | {"reading": {"gradient_axes": "y,x,z"}, "scan_reading": own}})
    assert [made.raw("a", scan).reading.check_axes for scan in made.scans["a"]] == [False, False, True]
    with pytest.raises(InputError, match="scan_reading names 1, which is no subject or scan"):
        plan(cohorts={"a": tree | {"scan_reading": {"1": {}}}})
    Path("one/participants.tsv").write_text("participant_id\tgradient_axes\nsub-01\t-x,y,z\nsub-02\tflip\n")
    with pytest.raises(InputError, match="the gradient_axes of sub-02_ses-a is 'flip'"):
        plan(cohorts={"a": tree})


def test_a_scan_with_no_table_stops_a_study_or_a_cohort_of_such_scans_and_nothing_else():
    tree = make_tree("one", ("01", "a"), ("02", "a"))
    Path("one/sub-01/ses-a/dwi/sub-01_ses-a_dwi.bvec").unlink()
    made = plan(cohorts={"a": tree}, apply={"new": {"cohort": "a", "model": "csd"}})
    assert [made.is_refused("a", scan) for scan in made.scans["a"]] == [True, False]
    for config in (
        {"cohorts": {"a": tree}, "studies": {"fod": STUDY}},
        {"cohorts": {"a": tree | {"subjects": ["01"]}}},
    ):
        with pytest.raises(InputError, match=r"has no \.bvec file"):
            plan(**config)


def test_a_cohort_without_images_neither_lends_a_table_nor_gets_fods():
    Path("nodes.csv").write_text(
        "subjectID,tractID,nodeID,fa,md,rd,ad\n" + "".join(f"01,CST,{node},0.5,0.8,0.5,1.4\n" for node in range(30))
    )
    afq = {"source": "afq", "nodes": "nodes.csv"}
    with pytest.raises(InputError, match=r"apply\.new: the fod task needs images"):
        plan(cohorts={"a": afq}, apply={"new": {"cohort": "a", "model": "csd"}})
    with pytest.raises(InputError, match=r"cohorts\.b: like names the cohort a, which has no images"):
        plan(cohorts={"a": afq, "b": {"source": "simulated", "subjects": 2, "like": "a"}})


@pytest.mark.parametrize(
    ("task", "method", "more", "message"),
    [
        ("upsample", "sh", {"responses": "mine"}, "responses is for fod models"),
        ("fod", "csd", {"targets": {}}, "targets is for upsample models"),
        ("fod", "later", {}, "unknown here"),
        ("later", "csd", {}, "unknown here"),
    ],
)
def test_an_application_that_does_not_fit_its_model_is_refused(task, method, more, message):
    write_json(Path("model/model.json"), {"format": 1, "task": task, "architecture": {"method": method}})
    cohorts = {"a": {"source": "simulated", "subjects": 1}}
    with pytest.raises(InputError, match=message):
        plan(cohorts=cohorts, apply={"new": {"cohort": "a", "model": "model", **more}})


def test_the_files_of_a_users_folder_are_inputs_and_a_rules_folder_stays_whole():
    for name in ("model/model.json", "model/weights.safetensors", "model/.DS_Store", "results/made/model.json"):
        write_json(Path(name), {})
    found = inputs_of({"folders": [Path("model"), Path("results/made")], "absent": Path("other")})
    assert found == ["model/model.json", "model/weights.safetensors", "results/made", "other"]


def test_a_path_that_is_not_there_is_the_last_line():
    apply = {"new": {"cohort": "a", "model": "csd", "responses": "nowhere"}}
    write_json(Path("config.yaml"), {"cohorts": {"a": {"source": "simulated", "subjects": 1}}, "apply": apply})
    done = subprocess.run(snakemake_command(["-c1"]), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("kqfold error: nowhere does not exist")


def test_the_check_waits_for_no_job_that_it_guards():
    second = STUDY | {"methods": [{"method": "mvvs", "start": "results/studies/first/models/11pct/mvvs"}]}
    cohorts = {"a": {"source": "simulated", "subjects": 3}}
    apply = {"new": {"cohort": "a", "model": "csd", "responses": "results/studies/first/responses"}}
    write_json(Path("mine.json"), {"cohorts": cohorts, "studies": {"first": STUDY, "second": second}, "apply": apply})
    command = snakemake_command(["-n", "-c1", "--configfile=mine.json", "--", "check"])
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", done.stdout + done.stderr, re.MULTILINE) == ["check"]
