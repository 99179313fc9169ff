"""A model folder from before the layers were renamed, with the answer that the code of that time gave."""

from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.physics.sampling import Sampling
from kqfold.physics.simulator.compartments import Compartments
from kqfold.training.model import read_weights

STORED = Path(__file__).parent / "stored_kqnet"


def short_scan():
    random, shape = np.random.default_rng(0), (4, 3, 2)
    gradients = Gradients.of([0] + [1000] * 12, random.normal(size=(13, 3)))
    fibres = random.normal(size=(*shape, 3)) * 0.6
    images = np.exp(-gradients.bvals / 1000 * (0.4 + (fibres @ gradients.directions.T) ** 2))
    scan = Scan.of(images, np.ones(shape), Grid.of(shape, np.diag([2, 2, 2, 1.0])), gradients)
    return ShortScan(scan, Sampling.full(shape, 13), Compartments().responses(gradients.shells))


def answer(method):
    estimate = method.estimate(short_scan())
    return np.c_[estimate.tissues, estimate.field, estimate.confidence]


def test_it_answers_as_before_and_is_saved_under_the_new_names(tmp_path):
    method = FodMethod.load(STORED)
    np.testing.assert_allclose(answer(method), np.load(STORED / "answer.npy"), atol=2e-4)
    method.save(tmp_path)
    assert "stages.0.hear.weight" in read_weights(STORED).keys() - read_weights(tmp_path).keys()
    np.testing.assert_array_equal(answer(FodMethod.load(tmp_path)), answer(method))
