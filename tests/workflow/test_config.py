from pathlib import Path

import pytest

from kqfold.cli.run import check_configfiles
from kqfold.errors import InputError
from kqfold.workflow.configfile import read_config
from kqfold.workflow.plan import Plan

ROOT = Path(__file__).parents[2]
CLEAN = """
cohorts:
  sim: {source: simulated, subjects: 5}
studies:
  fod:
    task: fod
    cohort: sim
    samplings: [0.11]
    methods: [{method: mvvs, learning_rate: 0.001}]
apply:
  new: {cohort: sim, model: fod/mvvs}
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return read_config([tmp_path / "config.yaml"])


@pytest.mark.parametrize("path", [ROOT / "config.yaml", *ROOT.glob("examples/*.yaml")], ids=lambda path: path.name)
def test_shipped_configs_are_valid(path, monkeypatch):
    monkeypatch.setattr("kqfold.studies.upsample.protocol.find_spec", lambda name: True)  # as if it had every extra
    config = read_config([path])
    assert config.studies or config.apply or config.pretrain


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.001", "1e-3"), ("0.001", "'0.001'"), ("[0.11]", "[11%]"), ("[0.11]", "[{rate: .11}]"), ("\n", "\r\n")],
)
def test_other_ways_to_type_it(tmp_path, old, new):
    assert read(tmp_path, CLEAN.replace(old, new), "utf-8-sig") == read(tmp_path, CLEAN)


def test_ids_stay_text(tmp_path):
    config = read(tmp_path, "cohorts: {010: {source: bids, folder: x, subjects: [010, 0050772, 1_2, no, 100307, 1e3]}}")
    assert config.cohorts["010"].subjects == ("010", "0050772", "1_2", "no", "100307", "1e3")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("subjects: 5", "subjects: 5, voxle: 2", "cohorts.sim.voxle: unknown key"),
        ("simulated", "simulatd", "cohorts.sim: source must be one of"),
        ("    cohort: sim\n", "", "studies.fod.cohort: this key is required"),
        ("    cohort: sim", "    cohort: other", "studies.fod names the cohort 'other'"),
        ("[0.11]", "[11]", "studies.fod.samplings.0.rate"),
        ("[0.11]", "[0.11, 11%]", "two samplings"),
        ("method: mvvs", "method: mvss", "studies.fod.methods: 'mvss' is not a fod method"),
        ("0.001", "fast", "studies.fod.methods.0.learning_rate"),
        ("  new:", "  ../new:", "only letters"),
        ("apply:", "studies:", "'studies' appears twice"),
        ("[0.11]", "[0.11", "not valid YAML"),
        ("fod/mvvs", "fod/mvc", "apply.new: study fod has no model"),
        ("subjects: 5", "subjects: 2", "studies.fod: split leaves no one"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        Plan(read(tmp_path, CLEAN.replace(old, new)))


def test_a_scan_may_not_be_in_both_the_training_and_the_test_cohort(tmp_path):
    for ending in ("nii", "bval", "bvec"):
        (tmp_path / f"scan.{ending}").touch()
    (tmp_path / "scans.csv").write_text("subject,dwi\n01,scan.nii\n")
    cohort = f"{{source: table, table: '{tmp_path / 'scans.csv'}'}}"
    text = CLEAN.replace("{source: simulated, subjects: 5}", f"{cohort}\n  other: {cohort}")
    with pytest.raises(InputError, match=r"scan\.nii is in both"):
        Plan(read(tmp_path, text.replace("    cohort: sim", "    cohort: sim\n    test_cohort: other")))


def test_the_value_of_an_unknown_key_is_not_repeated(tmp_path):
    with pytest.raises(InputError, match="secret_key") as caught:
        read(tmp_path, CLEAN + "secret_key: hunter2\n")
    assert "hunter2" not in str(caught.value)


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    config = read(tmp_path, CLEAN.replace("learning_rate: 0.001", "start: ~/old").replace("fod/mvvs", "~/new"))
    assert config.studies["fod"].method("mvvs").start == Path("/home/me/old")
    assert config.apply["new"].model == "/home/me/new"


@pytest.mark.parametrize(
    ("content", "message"), [(b"# caf\xe9\n", "not in UTF-8"), (b"cohorts:\n\ta: 1\n", "line 2"), (b"", "must hold")]
)
def test_run_explains_a_file_that_snakemake_would_fail_on(tmp_path, content, message):
    (tmp_path / "good.yaml").write_text(CLEAN, encoding="utf-8-sig")
    (tmp_path / "bad.yaml").write_bytes(content)
    check_configfiles(["-n", f"--configfile={tmp_path / 'good.yaml'}", "--config", "device=cpu"])
    with pytest.raises(InputError, match=message):
        check_configfiles(["--configfile", str(tmp_path / "good.yaml"), str(tmp_path / "bad.yaml"), "-c1"])


def nested(form):
    """Nine levels of anchors, each of which holds the one before ten times."""
    rows = [f"a{n}: &a{n} {form([f'*a{n - 1}'] * 10)}" for n in range(1, 10)]
    return "\n".join(["a0: &a0 {k: x}", *rows, "cohorts: *a9"])


@pytest.mark.parametrize(
    "text",
    [
        "cohorts: &own {again: *own}",
        "cohorts: &own [*own]",
        f"cohorts: {'[' * 2000}{']' * 2000}",
        nested(lambda items: f"[{', '.join(items)}]"),
        nested(lambda items: f"{{<<: [{', '.join(items)}]}}"),
        nested(lambda items: "{" + ", ".join(f"k{n}: {item}" for n, item in enumerate(items)) + "}"),
    ],
    ids=["mapping in itself", "list in itself", "deep", "lists", "merges", "mappings"],
)
def test_a_config_without_end_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="over the limit of 100,000 values or 32 levels"):
        read(tmp_path, text)
