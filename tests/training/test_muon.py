import pytest
import torch

from kqfold.training.muon import MOMENTUM, SECOND_MOMENTUM, Muon, orthogonalised


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_singular_vectors_stay_and_singular_values_go_to_about_one(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix).float() @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=0.06, rtol=0)
    assert 0.6 < values.diag().min() <= values.diag().max() < 1.25


def test_other_weights_follow_adam():
    ours, theirs = (torch.nn.Parameter(torch.arange(4.0)) for _ in range(2))
    optimisers = Muon([], [ours], 0.1, 0), torch.optim.Adam([theirs], 0.1, (MOMENTUM, SECOND_MOMENTUM))
    for _ in range(5):
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            optimiser.zero_grad()
            (weight - 2.5).pow(4).sum().backward()
            optimiser.step()
    torch.testing.assert_close(ours, theirs)
