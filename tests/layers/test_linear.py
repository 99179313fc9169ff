import pytest
import torch
from torch.nn import functional

from kqfold.layers.linear import Linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows", [0, 1, 37])
def test_it_predicts_what_torchs_own_layer_does_even_from_a_view(rows, bias):
    torch.manual_seed(0)
    layer, given = Linear(19, 7, bias=bias), torch.randn(rows, 50)[:, 3:41:2]
    with torch.inference_mode():
        torch.testing.assert_close(layer(given), functional.linear(given, layer.weight, layer.bias))
