import pytest
import torch
from typer.testing import CliRunner

from kqfold.cli.app import app
from kqfold.errors import InputError
from kqfold.manifolds import sphere
from kqfold.stages import check_device
from kqfold.stages.check import check


@pytest.fixture(autouse=True)
def thin_and_cardless(monkeypatch):
    monkeypatch.setattr(check_device, "SLICES", 2)
    monkeypatch.setattr("kqfold.devices.trials.VOXEL", 8.0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_cpu_passes_and_the_papers_epoch_is_timed():
    result = run("check-device", "cpu", "--method", "upsample/sr-q-dl", "--patches", 1)
    assert result.exit_code == 0, result.exception
    assert "an epoch of 1 patches took" in result.output
    assert result.output.endswith("All 1 agree.\n")


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda mean: mean.detach(), "gradients"),
        (lambda mean: mean * torch.nan, "prediction"),
    ],
)
def test_a_fault_in_the_code_for_other_devices_fails(monkeypatch, fault, named):
    monkeypatch.setattr(sphere.Sphere, "mean", lambda self, points: fault(sphere._Mean.apply(points)))
    result = run("check-device", "cpu", "--method", "mvc", "--patches", 0)
    assert "DIFFERS" in result.output
    assert isinstance(result.exception, InputError)
    assert "fod/mvc" in str(result.exception)
    assert named in str(result.exception)


def test_an_unknown_network_is_refused():
    assert "'csd': no such network" in str(run("check-device", "cpu", "--method", "csd").exception)


@pytest.mark.parametrize(
    "command",
    [
        ["check-device"],
        ["reconstruct", "missing.nii", "out", "--model", "csd", "--device", "cuda"],
        ["upsample", "missing.nii", "out", "--device", "cuda:1"],
        ["classify", "missing.nii", "out", "--model", "missing", "--device", "cuda"],
    ],
)
def test_a_missing_card_is_the_first_error(command):
    error = run(*command).exception
    assert isinstance(error, InputError)
    assert "finds 0 CUDA devices" in str(error)


def test_the_workflows_check_wants_the_card_even_with_no_study(tmp_path):
    with pytest.raises(InputError, match=r"1 problem\(s\):\n- device: .* 0 CUDA devices"):
        check({}, {}, [], [], "cuda", tmp_path / "checked")
