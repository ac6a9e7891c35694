"""The posterior of a small model of counts on a plain grid, sharing no code with the package."""

import numpy as np
from scipy import special, stats

ETA = np.linspace(-30, 30, 1501)
Z = np.linspace(-7, 7, 141)


def binomial(y, n):
    return [stats.binom.pmf(a, b, special.expit(ETA)) for a, b in zip(y, n, strict=True)]


def conditional(y, n1, c, n0):
    curves = []
    for a, treated, controls, m in zip(y, n1, n0, np.add(y, c), strict=True):
        x = np.arange(m + 1)[:, None]
        terms = stats.hypergeom.logpmf(x, treated + controls, treated, m) + x * ETA
        curves.append(special.softmax(terms, axis=0)[a])
    return curves


def moments(curves, theta_of, w, mu_sd, tau_prior, x=None, slope_prior=None, T=None):
    """The mean and sd of theta_s, mu, tau and each theta, for eta = mu + slope x + tau T^.5 z."""
    mu = np.linspace(-22, 22, 353)[:, None]
    slope = np.zeros(1) if x is None else slope_prior.ppf((np.arange(300) + 0.5) / 300)
    x = np.zeros(len(w)) if x is None else x
    T = np.ones(len(w)) if T is None else T
    taus = tau_prior.ppf(1 - 1e-7) * (np.arange(60) + 0.5) / 60
    normal, sums = stats.norm.pdf(Z), 0
    for tau in taus:
        mass = stats.norm.pdf(mu, 0, mu_sd) * tau_prior.pdf(tau) * np.ones(len(slope))
        first, second = [], []
        for curve, x_i, T_i in zip(curves, x, T, strict=True):
            eta = ETA[:, None] + tau * T_i**0.5 * Z
            weight, theta = np.interp(eta, ETA, curve) * normal + 1e-300, theta_of(eta)
            total = weight.sum(1)
            at = mu + slope * x_i
            mass = mass * np.interp(at, ETA, total)
            first.append(np.interp(at, ETA, (weight * theta).sum(1) / total))
            second.append(np.interp(at, ETA, (weight * theta**2).sum(1) / total))
        first, second, one = np.array(first), np.array(second), np.ones_like(mass)
        average = np.tensordot(w, first, 1)
        square = average**2 + np.tensordot(w**2, second - first**2, 1)
        values = [
            [average, mu * one, tau * one, *first],
            [square, mu**2 * one, tau**2 * one, *second],
            [one] * (3 + len(w)),
        ]
        sums = sums + (np.array(values) * mass).sum((2, 3))
    mean, square = sums[:2] / sums[2]
    return mean, np.sqrt(square - mean**2)
