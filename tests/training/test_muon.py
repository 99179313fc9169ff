import pytest
import torch
from torch import nn

from kqfold.training.muon import MOMENTUM, SECOND_MOMENTUM, Muon, orthogonalised
from kqfold.training.network import Network
from kqfold.training.recipe import Recipe


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_singular_vectors_stay_and_singular_values_go_to_about_one(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix).float() @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=0.06, rtol=0)
    assert 0.6 < values.diag().min() <= values.diag().max() < 1.25


def test_other_weights_follow_adam():
    ours, theirs = (torch.nn.Parameter(torch.arange(4.0)) for _ in range(2))
    optimisers = (
        Muon([{"params": [ours], "lr": 0.1}], [], 0),
        torch.optim.Adam([theirs], 0.1, (MOMENTUM, SECOND_MOMENTUM)),
    )
    for _ in range(5):
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            optimiser.zero_grad()
            (weight - 2.5).pow(4).sum().backward()
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
def test_a_kernel_moves_as_torchs_muon_moves_its_matrix(memory):
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.randn(6, 3, 2, 2).to(memory_format=memory))
    matrix, start = nn.Parameter(kernel.detach().flatten(1).clone()), kernel.detach().flatten(1).clone()
    ours = Muon([{"params": [kernel], "lr": 0.1}], [kernel], 0.3)
    theirs = torch.optim.Muon([matrix], 0.1, 0.3, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(4, 6, 12):
        kernel.grad, matrix.grad = gradient.view(kernel.shape).to(memory_format=memory), gradient.clone()
        ours.step()
        theirs.step()
    assert (matrix - start).abs().max() > 0.2
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=0.01, rtol=0)  # torch's works in bfloat16


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_each_weight_has_its_parts_rate_and_only_matrices_get_muon(optimiser):
    network = Network()
    network.body, network.head = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)), nn.Linear(4, 1)
    recipe = Recipe(epochs=1, batch=1, learning_rate=0.5, optimiser=optimiser)
    groups = network.optimiser_of({network.body: 1, network.head: 0.25}, recipe).param_groups
    names = {weight: name for name, weight in network.named_parameters()}
    found = [(names[weight], group["lr"], group.get("muon", False)) for group in groups for weight in group["params"]]
    assert sorted(found) == sorted(
        (name, 0.5 if "body" in name else 0.125, optimiser == "muon" and name == "body.0.weight")
        for name in names.values()
    )
