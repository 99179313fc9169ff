"""`make bench` reaches every rule and command, and its sums are right. Nothing here is timed."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml

from kqfold.bundles.settings import Tracking
from kqfold.cli.app import app
from kqfold.cli.run import snakemake_command
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients
from kqfold.tracts.settings import TRACTS, Atlas

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.append(str(CHECKOUT))

from benchmarks.bench import commands, peers, rules, table  # noqa: E402
from benchmarks.bench.session import Failed, Result, Session, compared  # noqa: E402


def test_every_rule_is_reached_or_named_as_left_out(tmp_path):
    grid, gradients = brain_grid(6, 1), make_gradients({0: 1, 1000: 20})
    files = write_scan(tmp_path / "dwi", np.ones((*grid.shape, len(gradients)), "f4"), grid, gradients)
    for name in ("template", *(f"{tract}-S-MATT" for tract in TRACTS)):
        (tmp_path / f"{name}.nii").touch()
    atlas = Atlas(folder=tmp_path, template=tmp_path / "template.nii")
    config, model = rules.cohort_config(tmp_path, atlas), "patients/tangent-net"
    for more in (rules.scan_config(tmp_path, files, model, atlas, Tracking()), rules.raw_config(tmp_path, files)):
        config |= {key: config[key] | entries for key, entries in more.items()}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    targets = ["all", *rules.EXTRAS, rules.PREPROCESSED, rules.MRTRIX_RESPONSES]
    command = snakemake_command([*targets, "--dry-run"])
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, stderr=subprocess.STDOUT)
    reached = set(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", printed, re.MULTILINE))
    source = "".join(path.read_text() for path in (CHECKOUT / "Snakefile", *CHECKOUT.glob("rules/*.smk")))
    defined = set(re.findall(r"^(?:rule|checkpoint|use rule \w+ as) (\w+)", source, re.MULTILINE))
    assert defined - reached == set(rules.LEFT_OUT) - {"all"}


def test_every_command_is_timed():
    timed = {*commands.SCAN_COMMANDS, *(words[0] for words in commands.OTHER_COMMANDS)}
    assert timed - {"--help"} == set(typer.main.get_command(app).commands)


def test_a_share_extrapolates_to_the_fixed_cost_and_every_voxel():
    few, more = (Result(seconds=20 + 900 * share, processor=30 + 1800 * share) for share in (0.004, 0.04))
    whole = peers.extrapolated(few, more, 0.004, 0.04)
    assert (whole.seconds, whole.processor, whole.extrapolated) == (pytest.approx(920), pytest.approx(1830), True)


def test_a_missed_target_is_reported_and_only_too_much_memory_is_a_problem():
    cells = [Result(gigabytes=7.9), Result(ratio=12, target=12), Result(ratio=1.3, most=1.3), Result(14.0, most=15)]
    fine = {"a": dict(enumerate(cells))}
    assert not table.problems(fine) + table.missed(fine)
    slow = [Result(ratio=11.9, target=12), Result(ratio=1.31, most=1.3), Result(15.1, most=15)]
    for result in (*slow, Result(gigabytes=8.1), Result(gigabytes=2, requested=1.5)):
        rows = fine | {"b": {"hcp": result}}
        assert (len(table.missed(rows)), len(table.problems(rows))) == ((1, 0) if result in slow else (0, 1))


def test_a_ratio_is_of_processor_time_if_any_step_shared_the_machine():
    steps, ours = [Result(30, 50), Result(10, 20)], Result(4, 5)
    assert compared(steps, ours).ratio == 10
    assert compared([*steps, Result(99, 5, crowded=True)], ours).ratio == 15


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
def test_a_result_is_the_childs_own_and_is_measured_once(tmp_path):
    session = Session(tmp_path, 1, None, 1.0)
    held = np.ones(50_000_000)  # by the parent, and so not to be counted
    result = session.once("p", "s", "row", lambda: session.run("child", [sys.executable, "-c", "b'x' * 10**8"]))
    assert 0.1 < result.gigabytes < 0.2 < held.nbytes / 1e9
    assert Session(tmp_path, 1, None, 1.0).once("p", "s", "row", pytest.fail) == result
    with pytest.raises(Failed, match="ZeroDivisionError"):
        session.run("child", [sys.executable, "-c", "1 / 0"])
