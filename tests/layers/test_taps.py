from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from kqfold.layers.taps import along_axes
from kqfold.manifolds.compiled import portable


@pytest.mark.parametrize("path", [nullcontext, portable])
@given(st.integers(0, 999), st.tuples(*[st.integers(1, 6)] * 3), st.booleans())
def test_equals_a_grouped_convolution_in_value_and_gradient(path, seed, shape, replicate):
    torch.manual_seed(seed)
    images, taps = (torch.randn(size).double().requires_grad_() for size in ((4, *shape), (3, 4, 3)))
    padded = functional.pad(images[None], (1,) * 6, mode="replicate" if replicate else "constant")
    expected = functional.conv3d(padded, torch.einsum("cx,cy,cz->cxyz", *taps)[:, None], groups=4)[0]
    with path():
        found = along_axes(images, taps, replicate)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), [images, taps]) for out in (found, expected)))
