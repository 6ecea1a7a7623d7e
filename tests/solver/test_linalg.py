"""The shared least-squares factorizations, against NumPy's dense routines."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander

from lsqstudio.solver import linalg


@pytest.fixture
def problems():
    """Transposed columns with shape (problems, unknowns, rows), and the targets."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(4, 3, 20)), rng.normal(size=(4, 20))


def solve_each(columns, targets):
    return np.array([np.linalg.lstsq(a.T, b)[0] for a, b in zip(columns, targets, strict=True)])


def test_batched_normal_equations_apply_weights_in_any_units(problems):
    columns, targets = problems
    weights, units = np.linspace(0.5, 2, 20), np.array([1e-9, 1, 1e9])
    expected = solve_each(columns * np.sqrt(weights), targets * np.sqrt(weights))
    solutions = linalg.solve_batched_normal_equations(columns * units[:, None], targets, weights)
    assert solutions * units == pytest.approx(expected)


def test_batched_gram_solver_damps_each_problem_and_skips_zero_columns(problems):
    columns, targets = problems
    columns[:, 2] = 0
    gram, rhs = columns @ columns.mT, (columns @ targets[..., None])[..., 0]
    damping = np.array([1e-3, 0.1, 1, 10])
    steps = linalg.solve_batched_gram(gram, rhs, damping)
    damping_terms = damping[:, None] * linalg.get_diagonals(gram) * steps
    assert (gram @ steps[..., None])[..., 0] + damping_terms == pytest.approx(rhs)
    assert not steps[:, 2].any()


def test_batched_gram_inverse_excludes_fixed_columns(problems):
    columns, _ = problems
    gram = columns @ columns.mT
    inverses = linalg.invert_batched_gram(gram, np.tile([False, False, True], (4, 1)))
    assert inverses[:, :2, :2] == pytest.approx(np.linalg.inv(gram[:, :2, :2]))
    assert not inverses[:, 2].any()


def test_gram_factorization_rejects_dependent_and_non_finite_columns(problems):
    columns = problems[0][0] * [[1e-6], [1], [1e6]]
    gram = columns @ columns.T
    r_factor = linalg.factorize_gram(gram, 1e6)
    assert r_factor.T @ r_factor == pytest.approx(gram, rel=1e-12, abs=0)
    assert linalg.factorize_gram(np.ones((2, 2)), 1e6) is None
    assert linalg.factorize_gram(np.diag([1, np.inf]), 1e6) is None


@pytest.mark.parametrize("shape", [(3, 10), (3, 5000), (20, 5000)])
def test_gram_matches_matrix_product(shape):
    rng = np.random.default_rng(0)
    columns, weights = rng.normal(size=shape), rng.normal(size=shape[1])
    assert np.allclose(linalg.compute_gram(columns), columns @ columns.T)
    assert np.allclose(
        linalg.compute_gram(columns, weights), np.einsum("ik,k,jk->ij", columns, weights, columns)
    )


@pytest.mark.parametrize("degree", [0, 1, 2, 5, 30])
def test_chebyshev_gram_sum_matches_the_matrix_product(degree):
    t, factor, weights = np.random.default_rng(degree).uniform(-1, 1, (3, 200))
    columns, gram_sum = chebvander(t, degree).T * factor, linalg.GramSum(degree + 1, True)
    gram_sum.add(columns[:, :50], weights[:50])
    gram_sum.add(columns[:, 50:])
    weights[50:] = 1
    assert np.allclose(gram_sum.compute_total(), columns * weights @ columns.T, rtol=0, atol=1e-12)


def test_sparse_product_matches_the_dense_one():
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(600, 500)), rng.normal(size=(500, 520))
    left[rng.random(left.shape) > 0.005] = 0.0
    for matrix in (left, np.asfortranarray(left)):
        assert np.allclose(linalg.multiply_sparsely(matrix, right), left @ right)
