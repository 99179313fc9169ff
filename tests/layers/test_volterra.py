import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from kqfold.layers.volterra import MVC, MVVS
from kqfold.manifolds.compiled import portable
from kqfold.manifolds.sphere import Sphere
from kqfold.sphere import healpix, sh

SEEDS = st.integers(0, 2**16)
LAYERS = pytest.mark.parametrize("kind", [MVC, MVVS])
ANCHORS = pytest.mark.parametrize("anchor", ["mean", "centre"])


def field(seed, *shape, dtype=torch.float64):
    return normalize(torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)) ** 2, dim=-1)


def layer(kind, *args, dtype=torch.float64, **options):
    torch.manual_seed(0)
    made = kind(Sphere(), *args, **options).to(dtype)
    torch.nn.init.normal_(made.weight, std=0.2)
    return made


def log(base, point):
    across = point - (point @ base) * base
    return across / across.norm() * torch.acos(point @ base) if across.norm() > 1e-12 else across


def exp(base, tangent):
    return tangent.norm().cos() * base + tangent.norm().sin() * tangent / tangent.norm()


def by_definition(made, image):
    """Definition 1 of the paper, a window at a time, with the second-order kernel written out in full."""
    height, width, channels, _ = image.shape
    outputs = []
    for y, x in itertools.product(range(height), range(width)):
        near = [(min(max(y + i, 0), height - 1), min(max(x + j, 0), width - 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        points = torch.cat([image[place] for place in near])
        anchor = image[y, x, channels // 2]
        if made.anchor == "mean":
            for _ in range(25):  # gradient descent on the sum of squared distances
                step = torch.stack([log(anchor, point) for point in points]).mean(0)
                anchor = normalize(anchor + step, dim=0)
        logs = torch.stack([log(anchor, point) for point in points])
        for weights in made.weight.transpose(0, 1):
            tangent = weights[0] @ logs
            if len(weights) == 3:
                product = torch.einsum("ij,in,jn->n", torch.outer(weights[1], weights[2]), logs, logs)
                tangent = tangent + product - (product @ anchor) * anchor
            output = exp(anchor, tangent)
            if made.activation:
                rectified = log(anchor, output).relu()
                output = exp(anchor, rectified - (rectified @ anchor) * anchor)
            outputs.append(output)
    return torch.stack(outputs).view(height, width, -1, image.shape[-1])


@ANCHORS
@pytest.mark.parametrize("path", [nullcontext, portable])
@pytest.mark.parametrize(("kind", "activation"), [(MVC, False), (MVVS, True)])
def test_fast_form_equals_the_definition_in_value_and_gradient(kind, activation, path, anchor):
    made = layer(kind, 2, 3, (3, 3), anchor=anchor, activation=activation)
    free = field(1, 2, 3, 2, 12).requires_grad_()
    probe = field(2, 2, 3, 3, 12) - 0.2
    with path():
        fast, literal = made(normalize(free, dim=-1)[None])[0], by_definition(made, normalize(free, dim=-1))
    assert_close(fast, literal)
    assert_close(*(torch.autograd.grad((out * probe).sum(), [free, made.weight]) for out in (fast, literal)))


@LAYERS
@ANCHORS
@given(SEEDS, st.lists(st.integers(1, 3), min_size=1, max_size=3), st.booleans(), st.booleans(), st.integers(1, 3))
def test_the_compiled_layer_equals_the_tensor_operations(kind, anchor, seed, kernel, pad, activation, threads):
    random = np.random.default_rng(seed)
    given, made = (int(count) for count in random.integers(1, 6, 2))
    volterra = layer(kind, given, made, tuple(kernel), anchor=anchor, pad=pad, activation=activation)
    shape = 2, *(width + random.integers(2) for width in kernel), given, random.choice([7, 64, 70])
    # Some fields are all but constant, where series replace the closed forms.
    free = (field(seed, *shape) + random.choice([0, 10])).requires_grad_()

    def run():
        out = volterra(normalize(free, dim=-1))
        return out, torch.autograd.grad((out * field(1, *out.shape)).sum(), [free, volterra.weight])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: threads)
        compiled = run()
    with portable():
        expected = run()
    assert_close(compiled[0], expected[0])
    if given * np.prod(kernel) > 1 or not activation:  # else the ReLU is of rounding errors
        assert_close(compiled[1], expected[1], atol=1e-6, rtol=1e-6)


def test_a_field_with_other_channels_is_refused():
    with pytest.raises(ValueError, match="takes 2 channels, not 3"):
        layer(MVC, 2, 2, (3,))(field(0, 1, 4, 3, 8))


@ANCHORS
def test_single_precision_agrees_with_double(anchor):
    results = []
    for dtype in (torch.float32, torch.float64):
        image = field(0, 1, 4, 4, 2, 384).to(dtype).requires_grad_()
        made = layer(MVVS, 2, 3, (3, 3), anchor=anchor).to(dtype)
        out = made(image)
        results.append([out, *torch.autograd.grad((out * field(1, *out.shape)).sum(), [image, made.weight])])
    assert_close(*results, check_dtype=False, atol=1e-4, rtol=1e-3)


@LAYERS
@ANCHORS
@given(SEEDS, st.integers(0, 2), st.integers(0, 2))
def test_theorem_1_translation(kind, anchor, seed, down, across):
    made, image = layer(kind, 2, 2, (3, 3), anchor=anchor, pad=False), field(seed, 1, 6, 6, 2, 8)
    assert_close(made(image[:, down:, across:]), made(image)[:, down:, across:])


@ANCHORS
@given(SEEDS)
def test_theorem_2_isometry_holds_for_mvc_and_not_for_mvvs(anchor, seed):
    image = field(seed, 1, 4, 4, 2, 8)
    isometry = torch.linalg.qr(field(seed + 1, 8, 8)).Q
    first, second = (layer(kind, 2, 2, (3, 3), anchor=anchor) for kind in (MVC, MVVS))
    assert_close(first(image @ isometry), first(image) @ isometry)
    assert not torch.allclose(second(image @ isometry), second(image) @ isometry, atol=1e-3)


@LAYERS
@ANCHORS
@given(SEEDS)
def test_outputs_lie_on_the_sphere(kind, anchor, seed):
    out = layer(kind, 3, 4, (3, 3), anchor=anchor, activation=True, dtype=torch.float32)(
        field(seed, 2, 3, 3, 3, 48, dtype=torch.float32)
    )
    assert_close(out.norm(dim=-1), torch.ones(2, 3, 3, 4))


@LAYERS
@ANCHORS
def test_a_constant_field_passes_unchanged_with_finite_gradients(kind, anchor):
    made = layer(kind, 2, 2, (3, 3), anchor=anchor, activation=True, dtype=torch.float32)
    image = field(0, 16, dtype=torch.float32).repeat(1, 3, 3, 2, 1).requires_grad_()
    out = made(image)
    assert_close(out, image)
    assert all(part.isfinite().all() for part in torch.autograd.grad(out[..., 0].sum(), [image, made.weight]))


def test_the_hemisphere_gives_what_the_whole_grid_does():
    fods = np.random.default_rng(0).normal(size=(1, 3, 3, 1, 45))
    outputs = []
    for points in (healpix.grid(), healpix.hemisphere()):
        root = normalize(torch.tensor(np.exp(fods @ sh.basis(points).T / 4)), dim=-1)
        made = layer(MVVS, 1, 2, (3, 3), gain=len(points) ** 0.5, activation=True)
        outputs.append(made(root)[..., :384] * len(points) ** 0.5)
    assert_close(*outputs)
