import numpy as np
from numpy.testing import assert_allclose

from bayesstrata.core.roots import bracketed_newton


def test_roots_are_found_where_plain_newton_steps_would_diverge():
    roots = np.random.default_rng(1).uniform(-40, 40, 200)

    def equations(which, x):
        gap = x - roots[which]
        return np.arctan(gap), 1 / (1 + gap**2), 1e-6

    found = bracketed_newton(equations, np.zeros(200), np.full(200, -50.0), np.full(200, 50.0))
    assert_allclose(found, roots, atol=1e-12)


def test_a_step_with_no_slope_is_bisected_and_an_empty_bracket_is_left_alone():
    def equations(which, x):
        return np.sign(x - np.pi), np.zeros(len(x)), 1e-6

    found = bracketed_newton(equations, np.ones(2), np.array([0.0, 1.0]), np.array([9.0, 1.0]))
    assert_allclose(found, [np.pi, 1], rtol=1e-12)
