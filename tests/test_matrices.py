"""The checks that every model's matrices share, against eigenvalues and ranks."""

import numpy as np
import pytest

import bayesstrata as bs
from bayesstrata.inputs.matrices import checked_covariance, first_collinear


@pytest.mark.parametrize("seed", range(10))
def test_a_singular_covariance_is_only_semi_definite(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(4, 3)) * 10.0 ** rng.integers(-6, 7, (4, 1))
    V = root @ root.T
    np.testing.assert_allclose(checked_covariance(V, "abcd", "V"), V)
    np.testing.assert_allclose(checked_covariance(V[:3, :3], "abc", "V", definite=True), V[:3, :3])
    with pytest.raises(bs.DataError, match="not positive definite: row 'd'"):
        checked_covariance(V, "abcd", "V", definite=True)
    with pytest.raises(bs.DataError, match="not positive semi-definite"):
        checked_covariance(V - 1e-3 * np.diag(V.diagonal()), "abcd", "V")


def test_the_columns_that_determine_another_are_found():
    X = np.random.default_rng(0).normal(size=(9, 5)) * [1, 1e6, 1e-6, 1, 1]
    assert first_collinear(X, 1e-7) is None
    X[:, 3] = X[:, 0] - 1e6 * X[:, 2]
    column, others = first_collinear(X, 1e-7)
    assert (column, others.tolist()) == (3, [0, 2])
