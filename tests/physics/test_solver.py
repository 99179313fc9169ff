import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.physics.solver.constraints import constraints
from kqfold.physics.solver.lanes import LANES, zeros
from kqfold.physics.solver.linalg import BLOCK, butterflies, factorise, multiply, pack, substitute


def through(factors, x):
    for factor in factors:
        out = zeros(int(factor.rows.max()) + 1)
        multiply(factor, x, out)
        x = out
    return x


@given(st.integers(1, 30), st.integers(1, 30), st.floats(0, 1))
def test_packed_product_is_the_dense_one(rows, columns, density):
    random = np.random.default_rng(rows)
    matrix = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < density)
    x = random.normal(size=(columns, LANES))
    assert np.allclose(through([pack(matrix)], x), matrix @ x)


@given(st.integers(1, 47))
def test_each_lane_solves_its_own_system(size):
    random = np.random.default_rng(size)
    roots = random.normal(size=(LANES, size, size + 2))
    matrices, x = roots @ roots.mT, random.normal(size=(size, LANES))
    expected = np.linalg.solve(matrices, x.T[..., None])[..., 0].T
    i, j = np.tril_indices(size)
    lower = zeros((size + BLOCK) ** 2)
    shared = random.normal(size=len(lower))
    lower[: len(i)] = (matrices[:, i, j] - shared[: len(i)]).T
    factorise(lower, shared, size, 1e-12)
    substitute(lower, size, x)
    assert np.allclose(x, expected)


@pytest.mark.parametrize(("lmax", "isotropic"), [(8, 2), (8, 1), (8, 0), (4, 2), (2, 1)])
def test_factors_multiply_out_to_the_constraint_matrix(lmax, isotropic):
    limits = constraints(lmax, isotropic)
    matrix, random = limits.matrix, np.random.default_rng(0)
    x, w = random.normal(size=(matrix.shape[1], LANES)), random.random((len(matrix), LANES))
    i, j = np.tril_indices(len(x))
    amplitudes, folded = through(limits.forward, x), w.copy()
    butterflies(amplitudes)
    butterflies(folded)
    assert np.abs(amplitudes - matrix @ x).max() < 1e-12
    assert np.abs(through(limits.adjoint, folded) - matrix.T @ w).max() < 1e-12
    assert np.abs(through(limits.gram, folded) - (matrix[:, i] * matrix[:, j]).T @ w).max() < 1e-11
