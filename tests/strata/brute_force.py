"""Posteriors by plain grids, from SciPy's distributions. Nothing here comes from the package."""

import numpy as np
from scipy import interpolate, optimize, signal, special, stats

P = np.array([0.025, 0.5, 0.975])


def tau_grid(largest, count):
    """Midpoints that crowd towards 0, and the edges of their cells."""
    edges = np.linspace(0, 1, count + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    return largest * middles**3, 3 * largest * middles**2 / count, largest * edges**3


def summary(values, mass, edges):
    """The mean, sd and quantiles of cells in order."""
    mass = mass / mass.sum()
    mean = mass @ values
    scores = special.ndtri(np.append(0, mass.cumsum()).clip(1e-15, 1 - 1e-15))
    quantiles = np.interp(special.ndtri(P), scores, edges)
    return [mean, np.sqrt(mass @ (values - mean) ** 2), *quantiles]


def _summary_of_tau(largest, density):
    """A spline through the density at the grid's points gives it on a much finer grid."""
    coarse, (taus, widths, edges) = tau_grid(largest, len(density))[0], tau_grid(largest, 5000)
    spline = interpolate.make_interp_spline(np.cbrt(coarse), density, k=5)
    return summary(taus, spline(np.cbrt(taus)).clip(0) * widths, edges)


def marginals(eta, likelihoods, layer, mu_prior, tau_prior, largest_tau, to_theta):
    """Rows for mu, tau, a new theta and each theta, and log p(y). mu shares eta's even grid."""
    step, (taus, widths, _) = eta[1] - eta[0], tau_grid(largest_tau, 60)
    offsets = step * (np.arange(-len(eta), len(eta)) + 0.5)
    L, prior = np.array([each(eta) for each in likelihoods]), mu_prior(eta) * step
    mu, new, theta, of_tau = 0, 0, 0, []
    for tau, width in zip(taus, widths, strict=True):
        cells = np.diff(layer.cdf(offsets / tau))[None]

        def spread(rows, cells=cells):
            return signal.fftconvolve(np.atleast_2d(rows), cells, "same", axes=1).clip(1e-300)

        m = spread(L)
        joint = prior * m.prod(0) * tau_prior(tau) * width
        cavities = [prior * np.delete(m, i, 0).prod(0) for i in range(len(m))]
        mu, new = mu + joint, new + spread(joint)[0]
        theta = theta + L * spread(cavities) * tau_prior(tau) * width
        of_tau.append(joint.sum())
    edges = np.append(eta - step / 2, eta[-1] + step / 2)
    rows = {
        "mu": summary(eta, mu, edges),
        "tau": _summary_of_tau(largest_tau, np.array(of_tau) / widths),
    }
    rows["theta_new"] = summary(to_theta(eta), new, to_theta(edges))
    rows["theta"] = [summary(to_theta(eta), each, to_theta(edges)) for each in theta]
    return {name: np.atleast_2d(row) for name, row in rows.items()}, np.log(sum(of_tau))


def two_strata(c, middle, likelihoods, mu_prior, tau_prior, largest_tau, to_theta):
    """The row of c @ theta for a normal layer, from the mean and the difference of the two etas."""
    taus, widths, _ = tau_grid(largest_tau, 30)
    z = np.linspace(-7, 7, 56)
    tau, z, middle = np.ix_(taus, z, middle)
    etas = middle + tau * z / np.sqrt(2), middle - tau * z / np.sqrt(2)
    mass = stats.norm.pdf(middle, mu_prior.mean(), np.sqrt(mu_prior.var() + tau**2 / 2))
    mass = mass * stats.norm.pdf(z) * tau_prior(tau) * widths[:, None, None]
    mass *= likelihoods[0](etas[0]) * likelihoods[1](etas[1])
    mass /= mass.sum()
    values = c[0] * to_theta(etas[0]) + c[1] * to_theta(etas[1])
    mean = (mass * values).sum()
    # The sum rises with the mean of the etas, so each line along that has its own CDF.
    lines = list(
        zip(np.concatenate(values), np.concatenate(mass.cumsum(-1) - mass / 2), strict=True)
    )
    order = values.argsort(None)
    near = values.ravel()[order][
        mass.ravel()[order].cumsum().searchsorted(np.add.outer(P, [-2e-3, 0, 2e-3]))
    ]
    cdf = sum(np.interp(near, *line) for line in lines)
    quantiles = [
        np.polyval(np.polyfit(F - p, x, 2), 0) for p, F, x in zip(P, cdf, near, strict=True)
    ]
    return np.array([[mean, np.sqrt((mass * (values - mean) ** 2).sum()), *quantiles]])


def beta_binomial(y, n, largest_tau):
    """Rows for mu, tau and each theta under BDA3's prior, with the conjugate beta given those."""
    edges = np.linspace(-9, 6, 3001)
    mu, (taus, widths, _) = (edges[1:] + edges[:-1]) / 2, tau_grid(largest_tau, 80)
    a, b = special.expit(mu)[:, None] / taus**2, special.expit(-mu)[:, None] / taus**2
    log_density = stats.logistic.logpdf(mu)[:, None]
    for events, trials in zip(y, n, strict=True):
        log_density = log_density + stats.betabinom.logpmf(events, trials, a, b)
    density = np.exp(log_density - log_density.max())
    mass = (density * widths)[::5] / (density * widths)[::5].sum()
    thetas = []
    for events, trials in zip(y[:2], n[:2], strict=True):
        given = stats.beta(a[::5] + events, b[::5] + trials - events)
        mean = (mass * given.mean()).sum()
        sd = np.sqrt((mass * (given.var() + (given.mean() - mean) ** 2)).sum())

        def miss(x, p, given=given):
            return (mass * given.cdf(x)).sum() - p

        thetas.append([mean, sd, *(optimize.brentq(miss, 0, 1, (p,), xtol=1e-7) for p in P)])
    rows = {"mu": summary(mu, density @ widths, edges), "theta": thetas}
    rows["tau"] = _summary_of_tau(largest_tau, density.sum(0))
    return {name: np.atleast_2d(row) for name, row in rows.items()}
