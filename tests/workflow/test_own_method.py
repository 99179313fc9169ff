import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kqfold.errors import InputError
from kqfold.methods.base import Method
from kqfold.methods.registry import MethodSettings
from kqfold.stages.check import check
from kqfold.tables import read_table
from kqfold.workflow import code

PAGE = (Path(__file__).parents[2] / "docs/own-network.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def fresh_digest(module):
    for function in (code.digest, code._source, code._read, code._is_local):
        function.cache_clear()
    return code.digest(module)


@pytest.mark.parametrize(("changed", "counts"), [("blocks.py", True), ("lab/nets/parts.py", True), ("idle.py", False)])
def test_the_digest_follows_a_methods_imports(changed, counts):
    Path("lab/nets").mkdir(parents=True)
    for name in ("blocks.py", "idle.py", "lab/__init__.py", "lab/nets/__init__.py", "lab/nets/parts.py"):
        Path(name).touch()
    Path("lab/nets/net.py").write_text("import blocks\nfrom .parts import WIDTH\n")
    before = fresh_digest("lab.nets.net")
    Path(changed).write_text("WIDTH = 2\n")
    assert (fresh_digest("lab.nets.net") != before) == counts


@pytest.mark.parametrize(
    ("edited", "counts"),
    [
        ('"""Mine."""\nclass Net:\n    """A network."""\ndef f():\n    """One."""\n    return 1\n', False),
        ("class Net: ...\ndef f():  # one\n    return (1)\n", False),
        ("class Net:\n    pass\ndef f():\n    return '1'\n", True),
    ],
)
def test_a_new_docstring_is_no_change_of_code(edited, counts):
    Path("net.py").write_text("class Net:\n    pass\ndef f():\n    return 1\n")
    before = fresh_digest("net:Net")
    assert fresh_digest("net:Other") != before
    Path("net.py").write_text(edited)
    assert (fresh_digest("net:Net") != before) == counts


def test_the_check_takes_the_manuals_method_and_names_a_size_or_responses_that_are_missing():
    Path("manual_method.py").write_text(FILES["mine.py"])
    small, paper = (
        [("fods", "fod", MethodSettings.model_validate({"method": "manual_method:Sharpen", "size": size}))]
        for size in ("small", "paper")
    )
    check({}, {}, small, [], "cpu", Path("checked.txt"))
    assert Path("checked.txt").read_text() == "0 scans and 1 methods passed.\n"
    with pytest.raises(InputError, match=r"(?s)no size paper\. Use small.*wm_response\.txt is missing"):
        check({}, {}, paper, [], "cpu", Path("checked.txt"), [Path()])


def kqfold(*arguments, **environment):
    command = [Path(sys.executable).with_name("kqfold"), *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_manuals_networks_reach_the_report_load_again_and_retrain_when_edited():
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    random = np.random.default_rng(0)
    nodes = [f"{n},a,{node},1.4,{random.normal(0.5 + n % 2 * 0.3, 0.02)}\n" for n in range(10) for node in range(4)]
    Path("nodes.csv").write_text("subjectID,tractID,nodeID,ad,rd\n" + "".join(nodes))
    Path("subjects.csv").write_text("subject,group\n" + "".join(f"{n},{['no', 'patient'][n % 2]}\n" for n in range(10)))
    run = "run", "--cores", "1", "--configfile", "own.yaml"
    status, said = kqfold(*run)
    assert status == 0, said

    rows = read_table(Path("results/metrics.tsv"))
    report = Path("results/report.html").read_text(encoding="utf-8")
    for module in ("mine", "my_upsampler", "my_classifier"):
        importlib.import_module(module)
    for task, model, metric in (
        ("fod", "fods/models/50pct/Sharpen", "acc"),
        ("upsample", "directions/models/all/Smooth", "acc"),
        ("classify", "patients/models/all/Perceptron", "auc"),
    ):
        method = Method.for_task(task).load(Path("results/studies", model))
        history, name = method.facts["history"], method.settings.name
        assert history[-1]["training"] < history[0]["training"]
        scores = {
            row["metric"]: row.get("value") for row in rows if (row["method"], row["subject"]) == (name, "pooled")
        }
        assert float(scores[metric]) > 0.5
        assert f"<td>{method.weight_count:,}</td>" in report

    scan = "results/sourcedata/healthy/sub-001"
    model = "results/studies/fods/models/50pct/Sharpen"
    reconstruct = "reconstruct", f"{scan}_dwi.nii.gz", "out", "--mask", f"{scan}_mask.nii.gz", "--model", model
    assert "`--trust mine:Sharpen`" in kqfold(*reconstruct)[1]
    reconstruct += "--trust", "mine:Sharpen"
    assert "must lie on PYTHONPATH" in kqfold(*reconstruct)[1]
    status, said = kqfold(*reconstruct, PYTHONPATH=os.pathsep.join([".", os.environ.get("PYTHONPATH", ".")]))
    assert status == 0, said

    for name in ("mine.py", "my_upsampler.py", "my_classifier.py"):
        Path(name).write_text(FILES[name].replace("0.01", "0.02"), encoding="utf-8")
    said = kqfold(*run, "--dry-run")[1]
    retrained = re.findall(r"output: .*results/studies/\w+/models/\w+/([\w-]+)", said)
    assert sorted(retrained) == ["Perceptron", "Sharpen", "Smooth"]
