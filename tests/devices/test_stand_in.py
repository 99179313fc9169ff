import numpy as np
import pytest
import torch

from kqfold.devices.measure import TOLERANCES, differences
from kqfold.devices.trials import networks
from kqfold.methods.classify import dti_manifoldnet, mvc_net
from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.training.checkpoint import Checkpoint
from kqfold.training.loop import fit, take_step

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")  # torch expects it to hold no values


@pytest.fixture(autouse=True)
def one_manifold_layer(monkeypatch):
    """The stand-in is slow at SPD's many small operations, and these networks' layers are all alike."""
    monkeypatch.setattr(mvc_net, "CHANNELS", (2,))
    monkeypatch.setattr(dti_manifoldnet, "CHANNELS", {"small": (1, 2)})
    monkeypatch.setattr(dti_manifoldnet, "WINDOWS", (3,))


def settings(name, **more):
    return MethodSettings(method=name, name=name, batch=2, **more)


@pytest.mark.parametrize(("task", "name"), networks())
def test_a_network_answers_as_on_the_cpu_and_its_steps_never_wait(trials, card, task, name):
    host = trials.make(task, settings(name), "cpu")
    with card:
        other = trials.make(task, settings(name), "meta")
        found = differences(host, other)
        optimisers, card.waits = other.network.optimisers(other.method.recipe), []
        take_step(other.network.train(), optimisers, next(other.batches(1)))
    assert card.waits == []
    assert all(found[key] <= limit for key, limit in TOLERANCES.items()), found


@pytest.mark.parametrize(
    "waiting",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0, 0] > 0),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: torch.linalg.inv(x),
        lambda x: torch.eye(3).to(x),
        lambda x: x.cpu(),
    ],
)
def test_the_stand_in_notices_a_wait(card, waiting):
    with card:
        waiting(torch.eye(3, device="meta"))
    assert card.waits


@pytest.mark.parametrize(
    "wrong", [lambda x: x + torch.ones(3), lambda x: x[:, [0, 2]], lambda x: x * x.new_tensor([1, 2, 3]), np.asarray]
)
def test_the_stand_in_refuses_what_comes_from_the_host(card, wrong):
    with card, pytest.raises((RuntimeError, TypeError), match=r"both devices|Python's numbers|numpy"):
        wrong(torch.eye(3, device="meta"))


def test_a_classifier_is_explained_on_the_device(trials, card):
    host = trials.make("classify", settings("capsulenet"), "cpu")
    inputs = next(host.batches(1))["inputs"]
    with card:
        other = trials.make("classify", settings("capsulenet"), "meta")
        other.method.load_state(host.method.state())
        np.testing.assert_allclose(other.method.explain(inputs), host.method.explain(inputs), atol=1e-6)


@pytest.mark.parametrize("devices", [("cpu", "meta"), ("meta", "cpu")])
@pytest.mark.parametrize(("task", "name"), [("upsample", "qspace-cgan"), ("fod", "kqnet")])  # Muon and AdamW; Muon
def test_a_checkpoint_resumes_on_the_other_device(trials, card, tmp_path, task, name, devices):
    def train(device, epochs, checkpoint):
        trial = trials.make(task, settings(name, epochs=epochs, schedule="constant", precision="float32"), device)
        fit(trial.network, trial.method.recipe, lambda _: trial.batches(1), 1, checkpoint=checkpoint)
        return trial.method.state()

    checkpoint = Checkpoint(tmp_path / "state", "key")
    with card:
        first = train(devices[0], 1, checkpoint)
        resumed, unbroken = train(devices[1], 2, checkpoint), train("cpu", 2, None)
    first, resumed, unbroken = (np.concatenate([*map(np.ravel, each.values())]) for each in (first, resumed, unbroken))
    assert np.linalg.norm(resumed - unbroken) < 0.05 * np.linalg.norm(unbroken - first)


def test_the_shipped_upsampler_goes_to_the_device(card):
    with card:
        assert Upsampler.build(settings("kqnet"), "meta").kqnet.network.device.type == "meta"
