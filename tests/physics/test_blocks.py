from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kqfold.physics.csd import forward_matrix
from kqfold.physics.simulator import compartments as parts
from kqfold.physics.simulator.blocks import draw_block
from kqfold.physics.simulator.compartments import Compartments, fibre_series
from kqfold.physics.simulator.scanner import Noise, acquire, as_estimated, draw_protocol, draw_shells
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sphere import sh

TABLE = make_gradients({0: 1, 1000: 12, 2000: 12})


def fibre_voxel(tissue, direction, dispersion):
    voxel = np.zeros(parts.SOURCES)
    series = fibre_series(direction[None], dispersion)[0]
    voxel[parts.STICKS], voxel[parts.ZEPPELINS] = tissue.axons * series, (1 - tissue.axons) * series
    voxel *= 1 - tissue.glia_share
    voxel[parts.GLIA] = tissue.glia_share
    return voxel


@given(st.integers(0, 1000))
def test_signal_follows_the_literal_formula_and_the_responses(seed):
    random = np.random.default_rng(seed)
    tissue, direction = Compartments.draw(random), np.linalg.qr(random.normal(size=(3, 3)))[0][0]
    voxel = fibre_voxel(tissue, direction, 0.0)
    voxel[parts.FLUID] = 2
    b, cosine = TABLE.bvals / 1000, TABLE.directions @ direction
    zeppelin = np.exp(-b * (tissue.across + (tissue.along - tissue.across) * cosine**2))
    fibres = tissue.axons * np.exp(-b * tissue.stick * cosine**2) + (1 - tissue.axons) * zeppelin
    fibres += tissue.glia_share * (np.exp(-b * tissue.glia) - fibres)
    np.testing.assert_allclose(voxel @ tissue.matrix(TABLE), fibres + 2 * np.exp(-b * tissue.fluid), atol=0.01)

    purest = fibre_voxel(tissue, direction, tissue.dispersion) @ tissue.matrix(TABLE)
    model = forward_matrix(TABLE, tissue.responses(TABLE.shells))
    np.testing.assert_allclose(purest, model[:, :45] @ sh.basis(direction), atol=1e-5)


@given(st.integers(0, 1000))
def test_a_turned_series_is_the_series_of_turned_vectors(seed):
    turn, vectors = np.linalg.qr(np.random.default_rng(seed).normal(size=(2, 3, 3)))[0]
    np.testing.assert_allclose(sh.basis(vectors) @ sh.rotation(turn).T, sh.basis(vectors @ turn.T), atol=1e-9)


def test_protocols_span_the_stated_range():
    random = np.random.default_rng(0)
    tables = [draw_protocol(random, draw_shells(random)) for _ in range(400)]
    directions, highest = np.transpose([((~table.b0).sum(), table.shells[-1]) for table in tables])
    assert directions.min() == 6
    assert directions.max() > 280
    assert highest.min() < 700 < 3000 < highest.max()
    assert {len(table.shells) - 1 for table in tables} == {1, 2, 3, 4}


def test_estimated_responses_hold_the_floor_of_the_noise_that_scans_get():
    random, noise, gradients = np.random.default_rng(0), Noise(0.05, 3), make_gradients({0: 1, 1000: 6, 3000: 60})
    tissue, direction = Compartments(), np.array([0, 0, 1.0])
    clean = fibre_voxel(tissue, direction, tissue.dispersion) @ tissue.matrix(gradients)
    images = acquire(np.tile(clean.astype("f4"), (4, 12, 12, 1)), gradients, noise, random)
    estimates = [as_estimated(tissue.responses(gradients.shells), noise, 66, random).wm for _ in range(20)]
    responses = replace(tissue.responses(gradients.shells), wm=np.mean(estimates, 0))
    predicted = forward_matrix(gradients, responses)[:, :45] @ sh.basis(direction)
    error, floor = (np.abs(images.mean((0, 1, 2)) - signal)[7:].mean() for signal in (predicted, clean))
    assert error < 0.25 * floor


def test_blocks_hold_lesions_oedema_and_thick_slices():
    random = np.random.default_rng(0)
    blocks = [draw_block(random) for _ in range(12)]
    voxels = np.concatenate([block.sources[block.mask] for block in blocks])
    assert np.isfinite(voxels).all()
    assert ((voxels[:, parts.LESION] > 0.8) & (np.abs(voxels[:, 0]) < 0.01)).any()
    assert ((voxels[:, parts.OEDEMA] > 0.3) & (voxels[:, 0] > 0.1)).any()
    assert any(block.spacing[2] > 1.4 * block.spacing[0] for block in blocks)
