import itertools
import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kqfold.layers.pcconv import Kernel, PCConv
from kqfold.layers.qspace import Embedding, QPoints
from kqfold.methods.upsample.backbone import SIZES, Backbone

Case = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "pcconv.py"))["Case"]


def points(count, b):
    return QPoints(torch.nn.functional.normalize(torch.randn(1, count, 3).double(), dim=-1), torch.full((1, count), b))


@pytest.mark.parametrize(
    ("bv", "sp", "count"),
    [(False, False, 765_282), (True, False, 786_722), (False, True, 829_602), (True, True, 851_042)],
)
def test_published_weight_counts(bv, sp, count):
    network = Backbone(SIZES["paper"], Embedding(mended=False, bv=bv, sp=sp))
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize(("bv", "dtype"), [(False, torch.float32), (False, torch.float64), (True, torch.float64)])
def test_output_is_that_of_the_authors_package(bv, dtype, monkeypatch):
    pytest.importorskip("dmri_pcconv")
    from dmri_pcconv.core.model.layers.pcconv_bv import AngularKernelBv, PCConvBv
    from dmri_pcconv.core.model.pccnn import PCCNN
    from dmri_pcconv.core.model.pccnn_bv import PCCNNBv

    # As released, -Bv overrides this hook under another name, and can't run.
    monkeypatch.setattr(PCConvBv, "_get_angular_kernel_gen", lambda _: AngularKernelBv())
    case = Case((3, 2, 4), 6, 4, dtype, bv)
    with torch.no_grad():
        ours, theirs = case.ours(), case.theirs(case.copy_into(PCCNNBv() if bv else PCCNN()))
    assert theirs.std() > 0.5
    assert (ours - theirs).abs().max() < (1e-4 if dtype == torch.float32 else 1e-6)


@given(st.integers(0, 999), st.tuples(*[st.integers(1, 3)] * 3), st.booleans())
def test_factorised_layer_is_the_literal_sum(seed, shape, mended):
    torch.manual_seed(seed)
    embedding = Embedding(mended, bv=True, sp=True)
    layer = PCConv(2, 3, Kernel((8, 8), 2), embedding, spatial=True).double()
    pairs = embedding.pairs(points(4, 1000.0), points(2, 2000.0), torch.rand(1, 3).double(), torch.ones(1, 3))
    features = torch.randn(1, 2, 4, *shape).double()
    with torch.no_grad():
        taps = layer.hypernetwork(pairs.taps)[0]  # (Q, axis, tap, C)
        if mended:
            taps = torch.cat([taps / 3, 1 - 2 * taps / 3, taps / 3], dim=2)
        angular = layer.hypernetwork(pairs.coordinates)[0] * pairs.measure[0, ..., None]
        padded = torch.nn.functional.pad(features[0], (1,) * 6, mode="replicate" if mended else "constant")
        total = 0
        for x, y, z in itertools.product(range(3), repeat=3):
            window = padded[..., x : x + shape[0], y : y + shape[1], z : z + shape[2]]
            kernel = angular * taps[:, 0, x] * taps[:, 1, y] * taps[:, 2, z]
            total = total + torch.einsum("jic,cixyz->jxyzc", kernel, window)
        torch.testing.assert_close(layer(features, pairs)[0], layer.mix(total).movedim(-1, 0))


@pytest.mark.parametrize("bv", [False, True])
def test_only_the_mended_code_tells_shells_from_jitter(bv):
    def change(mended, b):
        embedding, codes = Embedding(mended, bv), []
        for b_out in (1000.0, b):
            torch.manual_seed(0)
            inputs, outputs = points(3, 1000.0), points(3, b_out)
            outputs = QPoints(outputs.directions, outputs.bvals.double())
            codes.append(embedding.encode(embedding.pairs(inputs, outputs, None, None).coordinates, 15))
        return (codes[0] - codes[1]).abs().max()

    assert change(False, 3000.0) < 1e-6 < 1 < change(False, 1010.0)
    assert change(True, 1010.0) < 0.03 < 1 < change(True, 3000.0)
