"""The posterior means given tau, as Brumback et al. write them, for a flat prior on mu.

    Y ~ N(theta, Sigma),    theta = Z mu + delta,    delta ~ N(h, T),    theta_s = w'theta

These are for reading. The package computes the same values in `exact/kernel.py`, which also
handles census and unsampled strata and many values of tau at once, and the tests hold it to them.
"""

import numpy as np
from numpy.linalg import inv, solve

from bayesstrata.core.arrays import Array


def model1_mu(Y: Array, se: Array, tau: float) -> float:
    """mu = sum(gamma Y) / sum(gamma), with gamma = 1 / (tau^2 + se^2)."""
    gamma = 1 / (tau**2 + se**2)
    return (gamma * Y).sum() / gamma.sum()


def model1_theta(Y: Array, se: Array, tau: float) -> Array:
    """theta = mu + delta, with delta = tau^2 gamma (Y - mu). The deltas sum to 0."""
    mu, gamma = model1_mu(Y, se, tau), 1 / (tau**2 + se**2)
    return mu + tau**2 * gamma * (Y - mu)


def model1_theta_s(Y: Array, se: Array, w: Array, tau: float) -> float:
    """theta_s = sum(eta Y), with eta = gamma (tau^2 w + sum(gamma se^2 w) / sum(gamma))."""
    gamma = 1 / (tau**2 + se**2)
    eta = gamma * (tau**2 * w + (gamma * se**2 * w).sum() / gamma.sum())
    return (eta * Y).sum()


def model2_mu(Y: Array, se: Array, w: Array, tau: float) -> float:
    """mu = sum(gamma Y) / sum(gamma), with gamma = 1 / (tau^2 / w + se^2)."""
    gamma = 1 / (tau**2 / w + se**2)
    return (gamma * Y).sum() / gamma.sum()


def model2_theta(Y: Array, se: Array, w: Array, tau: float) -> Array:
    """theta = mu + delta, with delta = (tau^2 / w) gamma (Y - mu). Here sum(w delta) = 0."""
    mu, gamma = model2_mu(Y, se, w, tau), 1 / (tau**2 / w + se**2)
    return mu + tau**2 / w * gamma * (Y - mu)


def model2_theta_s(Y: Array, se: Array, w: Array, tau: float) -> float:
    """theta_s = mu + sum(w delta) = mu."""
    return model2_mu(Y, se, w, tau)


def general_delta(Y: Array, Sigma: Array, Z: Array, h: Array, T: Array) -> Array:
    """delta = (A + T^-1)^-1 (A Y + T^-1 h), with A = Sigma^-1 (I - P). T includes tau^2.

    P = Z (Z' Sigma^-1 Z)^-1 Z' Sigma^-1 projects onto the columns of Z.
    """
    P = Z @ solve(Z.T @ inv(Sigma) @ Z, Z.T @ inv(Sigma))
    A = inv(Sigma) @ (np.eye(len(Y)) - P)
    return solve(A + inv(T), A @ Y + inv(T) @ h)


def general_mu(Y: Array, Sigma: Array, Z: Array, h: Array, T: Array) -> Array:
    """mu = (Z' Sigma^-1 Z)^-1 Z' Sigma^-1 (Y - delta)."""
    delta = general_delta(Y, Sigma, Z, h, T)
    return solve(Z.T @ inv(Sigma) @ Z, Z.T @ inv(Sigma) @ (Y - delta))


def general_theta(Y: Array, Sigma: Array, Z: Array, h: Array, T: Array) -> Array:
    """theta = Z mu + delta, and so theta_s = w'(Z mu + delta)."""
    return Z @ general_mu(Y, Sigma, Z, h, T) + general_delta(Y, Sigma, Z, h, T)
