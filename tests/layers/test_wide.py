import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kqfold.layers import wide


@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), st.integers(1, 300), st.integers(1, 3))
def test_equals_bmm_in_value_and_gradient(items, rows, inner, columns, threads):
    torch.manual_seed(0)
    left, right = (
        torch.randn(items, inner, rows).mT.requires_grad_(),
        torch.randn(items, inner, columns, requires_grad=True),
    )
    bias = torch.randn(rows, requires_grad=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wide, "WIDE", True)
        patch.setattr(wide, "MIN_ENTRIES", 0)
        patch.setattr(torch, "get_num_threads", lambda: threads)
        found, expected = (
            (out, torch.autograd.grad(out.sin().sum(), [left, right, bias]))
            for out in (wide.wide_product(left, right, bias), left.bmm(right) + bias[:, None])
        )
    assert "Product" in type(found[0].grad_fn).__name__
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError, match="size"):
        wide.wide_product(torch.ones(1, 20, 20), torch.ones(1, 19, 200))
