"""MVC and MVVS on the sphere, compiled: a voxel's whole layer is done while its window is in the cache.

The field is (voxels x channels, N), one point a row, and `members` (windows, K) names each window's rows.
Gradients are named for what they are the gradient of, with `d_` in front.
"""

import math
from typing import NamedTuple

import numpy as np

from kqfold.layers.products import add_inner_products, kernel, multiply
from kqfold.manifolds.sphere import MIN_COSINE, SERIES

Array = np.ndarray
GROUP = 24  # members whose gradients are finished together, while they are in the cache: whole tiles of both products


class Layer(NamedTuple):
    """The settings of an MVC or MVVS layer, in a form that numba takes."""

    outputs: int
    gain: float
    activation: bool
    centre: int  # the member that is the anchor, if the mean takes no steps
    mean_steps: int


@kernel
def _dot(first: Array, second: Array) -> float:
    total = first.dtype.type(0)
    for n in range(len(first)):
        total += first[n] * second[n]
    return total


@kernel
def _mix(out: Array, a: float, first: Array, b: float, second: Array) -> None:
    """out = a first + b second"""
    x, y = out.dtype.type(a), out.dtype.type(b)
    for n in range(len(out)):
        out[n] = x * first[n] + y * second[n]


@kernel
def _add(out: Array, a: float, vector: Array) -> None:
    x = out.dtype.type(a)
    for n in range(len(out)):
        out[n] += x * vector[n]


@kernel
def _add_both(out: Array, a: float, first: Array, b: float, second: Array) -> None:
    x, y = out.dtype.type(a), out.dtype.type(b)
    for n in range(len(out)):
        out[n] += x * first[n] + y * second[n]


@kernel
def _angle_over_sine(cosine: float) -> tuple[float, float]:
    """angle / sin(angle), and its slope with the cosine."""
    gap = 1.0 - cosine
    if gap < SERIES:
        return 1 + gap * (1 / 3 + gap * (2 / 15 + gap * 2 / 35)), -1 / 3 - gap * (4 / 15 + gap * 6 / 35)
    held = MIN_COSINE if cosine < MIN_COSINE else np.float64(cosine)
    stretch = math.acos(held) / math.sqrt(1 - held * held)
    return stretch, 0.0 if cosine < MIN_COSINE else (held * stretch - 1) / (1 - held * held)


@kernel
def _cos_and_sinc(squared: float) -> tuple[float, float, float]:
    """Of an angle, given its square: the cosine, the sinc, and the sinc's slope over the angle."""
    if squared < 1e-8:
        return 1 - squared / 2, 1 - squared / 6, -1 / 3
    angle = math.sqrt(np.float64(squared))
    cosine, sinc = math.cos(angle), math.sin(angle) / angle
    return cosine, sinc, (cosine - sinc) / squared


@kernel
def _find_anchor(layer: Layer, field: Array, window: Array, anchor: Array, total: Array) -> None:
    if not layer.mean_steps:
        _mix(anchor, 1.0, field[window[layer.centre]], 0.0, field[window[layer.centre]])
        return
    for step in range(layer.mean_steps + 1):
        total[:] = 0
        for row in window:
            _add(total, _angle_over_sine(_dot(field[row], anchor))[0] if step else 1.0, field[row])
        _mix(anchor, 1 / max(math.sqrt(_dot(total, total)), 1e-12), total, 0.0, total)


@kernel
def _take_logs(field: Array, window: Array, anchor: Array, logs: Array, angles: Array) -> None:
    """Also keeps each member's cosine, stretch and slope in `angles` (K, 3)."""
    for k, row in enumerate(window):
        angles[k, 0] = _dot(field[row], anchor)
    for k in range(len(window)):
        angles[k, 1], angles[k, 2] = _angle_over_sine(angles[k, 0])
    for k, row in enumerate(window):
        _mix(logs[k], angles[k, 1], field[row], -angles[k, 1] * angles[k, 0], anchor)


@kernel
def _tangent(layer: Layer, sums: Array, channel: int, anchor: Array, work: Array) -> tuple[float, float]:
    """Fills work's rows with the product, the series after any ReLU, and that made tangent.

    Returns the parts along the anchor of the first two.
    """
    product, series, tangent, linear = work[0], work[1], work[2], sums[channel]
    zero = anchor.dtype.type(0)
    gain, along, normal = zero, zero, zero
    if len(sums) > layer.outputs:
        gain, first, second = (
            anchor.dtype.type(layer.gain),
            sums[layer.outputs + channel],
            sums[channel - layer.outputs],
        )
        for n in range(len(anchor)):
            product[n] = first[n] * second[n]
            along += product[n] * anchor[n]
    floor = anchor.dtype.type(0 if layer.activation else -np.inf)
    for n in range(len(anchor)):
        value = linear[n] + gain * (product[n] - along * anchor[n])
        series[n] = floor if value < floor else value
        normal += series[n] * anchor[n]
    normal = normal if layer.activation else zero
    _mix(tangent, 1.0, series, -normal, anchor)
    return along, normal


@kernel
def forward(
    layer: Layer, field: Array, members: Array, weights: Array, out: Array, anchors: Array, sums: Array, scratch: tuple
) -> None:
    """Fills out (windows, outputs, N), anchors (windows, N) and sums (windows or, if not wanted, 1, J, N)."""
    logs, angles, work = scratch
    for index, window in enumerate(members):
        anchor, here = anchors[index], sums[index % len(sums)]
        _find_anchor(layer, field, window, anchor, work[3])
        _take_logs(field, window, anchor, logs, angles)
        multiply(weights, logs, here)
        for channel in range(layer.outputs):
            _tangent(layer, here, channel, anchor, work)
            cosine, sinc, _ = _cos_and_sinc(_dot(work[2], work[2]))
            _mix(out[index, channel], cosine, anchor, sinc, work[2])


@kernel
def _output_backward(
    layer: Layer, sums: Array, channel: int, anchor: Array, d_out: Array, d_sums: Array, work: Array
) -> None:
    """From one output's gradient to those of its sums. Adds to the anchor's, in work[3]."""
    along, normal = _tangent(layer, sums, channel, anchor, work)
    product, series, tangent, d_anchor, d_series = work[0], work[1], work[2], work[3], d_sums[channel]
    cosine, sinc, slope = _cos_and_sinc(_dot(tangent, tangent))
    _mix(d_series, sinc, d_out, slope * _dot(d_out, tangent) - sinc * _dot(d_out, anchor), tangent)
    _add_both(d_anchor, cosine, d_out, -normal, d_series)
    if layer.activation:
        lost, zero = _dot(d_series, anchor), anchor.dtype.type(0)
        for n in range(len(anchor)):
            d_anchor[n] -= lost * series[n]
            d_series[n] = (d_series[n] - lost * anchor[n]) if series[n] > zero else zero
    if len(sums) > layer.outputs:
        lost, gain = _dot(d_series, anchor), anchor.dtype.type(layer.gain)
        _add_both(d_anchor, -gain * along, d_series, -gain * lost, product)
        for own, other in ((1, 2), (2, 1)):
            d_factor, factor = d_sums[own * layer.outputs + channel], sums[other * layer.outputs + channel]
            for n in range(len(anchor)):
                d_factor[n] = gain * (d_series[n] - lost * anchor[n]) * factor[n]


@kernel
def _mean_backward(
    steps: int, field: Array, window: Array, mean: Array, angles: Array, d_field: Array, work: Array
) -> None:
    """Adds to d_field what passes through the mean, solving for its fixed point's gradient as `Sphere.mean` does."""
    pull, across, d_mean = work[1], work[2], work[3]
    length = 0.0
    for k in range(len(window)):
        length += angles[k, 0] * angles[k, 1]
    _mix(pull, 1.0, d_mean, 0.0, d_mean)
    for step in range(steps):
        _mix(across, 1 / length, pull, -_dot(pull, mean) / length, mean)
        _mix(pull, 1.0, d_mean, 0.0, d_mean)
        for k, row in enumerate(window):
            through_cosine = angles[k, 2] * _dot(field[row], across)
            if step + 1 < steps:
                _add(pull, through_cosine, field[row])
            else:
                _add_both(d_field[row], angles[k, 1], across, through_cosine, mean)


@kernel
def _logs_backward(
    field: Array, window: Array, anchor: Array, angles: Array, d_logs: Array, d_field: Array, d_anchor: Array
) -> None:
    for k, row in enumerate(window):
        cosine, stretch, slope = angles[k, 0], angles[k, 1], angles[k, 2]
        along = _dot(d_logs[k], anchor)
        d_cosine = slope * (_dot(d_logs[k], field[row]) - cosine * along) - stretch * along
        _add_both(d_anchor, d_cosine, field[row], -stretch * cosine, d_logs[k])
        _add_both(d_field[row], stretch, d_logs[k], d_cosine, anchor)


@kernel
def backward(
    layer: Layer,
    field: Array,
    members: Array,
    transposed: Array,
    d_out: Array,
    anchors: Array,
    sums: Array,
    d_field: Array,
    d_weights: Array,
    d_sums: Array,
    scratch: tuple,
) -> None:
    """Adds to d_weights and, unless it is empty, to d_field. d_weights and the weights are transposed: (K, J)."""
    logs, angles, work = scratch
    d_anchor = work[3]
    for index, window in enumerate(members):
        anchor = anchors[index]
        d_anchor[:] = 0
        for channel in range(layer.outputs):
            _output_backward(layer, sums[index], channel, anchor, d_out[index, channel], d_sums, work)
        for first in range(0, len(window), GROUP):
            last = first + GROUP
            rows = logs[: len(window[first:last])]  # the group's Logs, and then their gradients
            _take_logs(field, window[first:last], anchor, rows, angles[first:last])
            add_inner_products(rows, d_sums, d_weights[first:last])
            if len(d_field):
                multiply(transposed[first:last], d_sums, rows)
                _logs_backward(field, window[first:last], anchor, angles[first:last], rows, d_field, d_anchor)
        if len(d_field) and layer.mean_steps:
            _mean_backward(layer.mean_steps, field, window, anchor, angles, d_field, work)
        elif len(d_field):
            _add(d_field[window[layer.centre]], 1.0, d_anchor)
