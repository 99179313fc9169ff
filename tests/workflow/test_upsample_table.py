"""The config of the poster's table: as it stands, and shrunk until it runs in a minute."""

import re
from pathlib import Path

import nibabel as nib
import pytest
import yaml

from kqfold.config import validate
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.tables import read_table
from kqfold.workflow.plan import Plan
from kqfold.workflow.upsample import structural_files

TABLE = Path(__file__).parents[2] / "examples/table-upsample.yaml"
DASH = "\N{EN DASH}"
pytestmark = pytest.mark.noddi


@pytest.fixture
def config():
    study = yaml.safe_load(TABLE.read_text("utf-8"))["studies"]["table"]
    study |= {"split": {"validation": 0, "test": 1}, "directions": [6], "train_directions": [6, 8], "seeds": 1}
    study |= {"patch": 4, "steps": 2, "patch2self": False, "scoring": {"noddi": True}}
    study["methods"] = [{"method": name, "epochs": 1} for name in ("rcnn", "fod-net", "qspace-cgan", "sr-q-dl")]
    figures = study["published"]["figures"]["multi-shell-6b1000"]["acc"]
    study["published"]["figures"] = {"multi-shell-6b1000": {"acc": {key: figures[key] for key in ("rcnn", "fod-net")}}}
    cohort = {"source": "simulated", "subjects": 2, "protocol": {0: 1, 1000: 12, 2000: 12}, "voxel": 6, "slices": 3}
    return {"cohorts": {"hcp": cohort}, "studies": {"table": study}}


@pytest.mark.usefixtures("config")
def test_a_dry_run_plans_the_posters_study_without_asking_the_bucket(planned_on_hcp):
    jobs = planned_on_hcp(TABLE, 70)
    models = 2 + 7 * 2  # baselines, networks and seeds
    expected = {"download_hcp_structural": 70, "upsample_extra": 70 + 2 * 30, "upsample_evaluate": 40 * models}
    assert {rule: jobs[rule] for rule in expected} == expected


@pytest.mark.parametrize("method", ["fod-net", "sr-q-dl"])
def test_a_model_that_gives_no_signal_is_not_applied(method, config):
    with pytest.raises(InputError, match=f"apply.denser: {method} gives no signal"):
        structural_files(Plan(validate(config | {"apply": {"denser": {"cohort": "hcp", "model": f"table/{method}"}}})))


def test_the_posters_rivals_reach_the_report_beside_its_figures(snakemake, config, tmp_path):
    # The CGAN is named as a user's own method would be.
    own = {"method": "kqfold.methods.upsample.qspace_cgan:QSpaceCGAN", "name": "qspace-cgan", "needs": "structural"}
    config["studies"]["table"]["methods"][2] |= own
    config["apply"] = {"denser": {"cohort": "hcp", "model": "table/qspace-cgan", "targets": {"directions": 15}}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    snakemake()

    rows = read_table(tmp_path / "results/metrics.tsv")
    pooled = {(row["method"], row["metric"]): row["value"] for row in rows if row["subject"] == "pooled"}
    page = (tmp_path / "results/report.html").read_text("utf-8")
    assert "published FOD ACC" in page
    every = {"signal_mae", "acc", "odi_error"}
    for name, label, scores, published in (
        ("rcnn", "RCNN", every, "0.685 ± 0.010"),
        ("fod-net", "FOD-Net", {"acc"}, "0.743 ± 0.008"),
        ("qspace-cgan", "Q-space CGAN (qspace-cgan)", every, DASH),
        ("sr-q-dl", "SR-q-DL", {"odi_error"}, DASH),
    ):
        assert {score for score in every if (name, score) in pooled} == scores
        assert all(float(pooled[name, key]) > 0 for key in ("training_seconds", "seconds_per_sample"))
        cells = re.findall(
            r"<td.*?>(.*?)</td>", re.search(rf"<tr><td>{re.escape(label)}</td>.*?</tr>", page, re.DOTALL)[0]
        )
        assert f"{int(pooled[name, 'weights']):,}" in cells
        assert cells[-1].replace("\xa0", " ") == published
    images = sorted(tmp_path.glob("results/apply/denser/*/dwi/*_desc-upsampled_dwi.nii.gz"))
    assert [nib.load(image).shape[3] for image in images] == [31, 31]


@pytest.mark.parametrize(
    ("method", "needs"),
    [("qspace_cgan:QSpaceCGAN", "structural"), ("fodnet:FODNet", "fods"), ("sr_q_dl:SRqDL", "noddi")],
)
def test_an_own_method_must_say_what_it_needs(method, needs):
    named = {"method": f"kqfold.methods.upsample.{method}"}
    kind = Upsampler.find(named["method"])
    kind.check_settings(MethodSettings(**named, needs=needs), "cpu")
    for wrong in {None, "structural", "fods", "noddi"} - {needs}:
        with pytest.raises(InputError, match=f"Give it `needs: {needs}`"):
            kind.check_settings(MethodSettings(**named, needs=wrong), "cpu")
    plain = MethodSettings(method="kqfold.methods.upsample.rcnn:RCNN", needs=needs)
    with pytest.raises(InputError, match="Remove its `needs`"):
        Upsampler.find(plain.method).check_settings(plain, "cpu")


@pytest.mark.parametrize(("task", "method"), [("upsample", "rcnn"), ("fod", "mine:Net")])
def test_no_other_method_takes_needs(task, method):
    study = {"task": task, "cohort": "some", "methods": [{"method": method, "needs": "fods"}]}
    study |= {"samplings": ["20%"]} if task == "fod" else {}
    with pytest.raises(InputError, match="needs is for your own upsampling methods"):
        validate({"cohorts": {"some": {"source": "simulated", "subjects": 9}}, "studies": {"s": study}})
