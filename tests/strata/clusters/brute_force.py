"""The posterior with clusters from dense n x n algebra, on an even grid in both log spreads."""

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline, RectBivariateSpline, make_interp_spline

import bayesstrata as bs

STEP = 0.2
P = np.array([0.025, 0.5, 0.975])


def logs(prior, low, high):
    """Nodes in the log of a spread, and their log prior densities."""
    if prior.family == "fixed":
        return np.log([prior.value or 1e-9]), np.zeros(1)
    nodes = np.arange(low, high, STEP)
    return nodes, prior.logpdf(np.exp(nodes)) + nodes + np.log(STEP)


class Grid:
    """Every array has an axis for the pairs (tau, tau_cluster), and then one for beta."""

    def __init__(self, model, low=-11.0, high=9.0):
        strata, (Z, T, h, x, _) = model.strata, model.population
        self.model, n, p = model, *Z.shape
        (self.t, of_t), (self.u, of_u) = (
            logs(prior, low, high) for prior in (model.tau_prior, model.tau_cluster_prior)
        )
        t, u = (each.ravel() for each in np.meshgrid(self.t, self.u, indexing="ij"))
        C, T = (
            np.eye(len(strata.clusters.labels))[strata.clusters.index],
            np.diag(T) if T.ndim == 1 else T,
        )
        w, J, seen = strata.weight, C.shape[1], strata.sampled
        x, share = np.zeros(n) if x is None else x, (C * w[:, None] / (w @ C)).T

        # Each quantity is L (mu, beta, 1) + A delta + B alpha, plus new draws for theta_new.
        fixed = np.column_stack([Z, x, h])
        new = np.append(w @ Z, [0, h.mean()])
        L = np.vstack([np.eye(p, p + 2), w @ fixed, share @ fixed, fixed, new])
        A = np.vstack([np.zeros((p, n)), w, np.zeros((J, n)), np.eye(n), np.zeros(n)])
        B = np.vstack([np.zeros((p, J)), w @ C, np.eye(J), C, np.zeros(J)])
        self.labels = [
            row
            for name in ("mu", "theta_s", "mu_cluster", "theta", "theta_new")
            for row in model.labels(name)
        ]
        tau2, omega2 = np.exp(2 * t)[:, None, None], np.exp(2 * u)[:, None, None]
        Sigma = np.diag(strata.variance) if strata.covariance is None else strata.covariance
        V = (Sigma + tau2 * T + omega2 * (C @ C.T))[:, seen][:, :, seen]
        with_y = (tau2 * (A @ T) + omega2 * (B @ C.T))[:, :, seen]
        own = tau2[:, 0] * np.diag(A @ T @ A.T) + omega2[:, 0] * np.diag(B @ B.T)
        own[:, -1] = (
            tau2[:, 0, 0] * (w @ np.diag(T) if model.anchor is None else 1) + omega2[:, 0, 0]
        )

        precision, Z, r = (
            np.linalg.inv(V),
            Z[seen],
            np.column_stack([strata.estimate - h, -x])[seen],
        )
        information, score, squares = Z.T @ precision @ Z, Z.T @ precision @ r, r.T @ precision @ r
        log_f = -0.5 * (np.linalg.slogdet(V)[1] + (seen.sum() - p) * np.log(2 * np.pi))
        if isinstance(model.mu_prior, bs.priors.Normal):
            mean, sd = model.mu_prior.arrays(p)
            information += np.diag(sd**-2.0)
            score[..., 0] += mean / sd**2
            squares[:, 0, 0] += (mean / sd) @ (mean / sd)
            log_f -= np.log(sd * np.sqrt(2 * np.pi)).sum()
        cov = np.linalg.inv(information)
        mu, gain = cov @ score, with_y @ precision  # mu's columns multiply 1 and beta
        squares -= score.mT @ mu
        log_f += np.add.outer(of_t, of_u).ravel() - 0.5 * np.linalg.slogdet(information)[1]
        on_mu = L[:, :p] - gain @ Z
        self.variance = own - np.vecdot(gain, with_y) + np.vecdot(on_mu @ cov, on_mu)
        self.lines = on_mu @ mu + gain @ r + L[:, [-1, -2]]

        s = np.arange(-7, 7.01, 0.1)  # beta = sinh(s)
        self.beta, of_beta = np.zeros(1), np.zeros(1)
        if model.anchor is not None:
            self.beta, of_beta = (
                np.sinh(s),
                stats.cauchy.logpdf(np.sinh(s)) + np.log(0.1 * np.cosh(s)),
            )
        self.powers = np.array([np.ones(len(self.beta)), self.beta])
        log_f = (
            log_f[:, None] + of_beta - 0.5 * np.vecdot(squares @ self.powers, self.powers, axis=-2)
        )
        self.log_marginal_likelihood = special.logsumexp(log_f)
        self.mass = np.exp(log_f - self.log_marginal_likelihood)
        self.log_joint = special.logsumexp(log_f, 1).reshape(len(self.t), len(self.u))

    def errors(self, label, row):
        """How far a row of a summary is from the grid's, in posterior sds."""
        if label in ("tau", "tau_cluster"):
            return self._of_spread(label == "tau", row)
        at = self.labels.index(label)
        pairs, betas = np.nonzero(self.mass > 1e-18)
        mass, sds = self.mass[pairs, betas], np.sqrt(self.variance[pairs, at].clip(1e-30))
        means = self.lines[pairs, at, 0] + self.lines[pairs, at, 1] * self.beta[betas]
        mean = mass @ means
        sd = np.sqrt(mass @ (sds**2 + (means - mean) ** 2))
        z = (row[2:, None] - means) / sds
        density = np.exp(-(z**2) / 2) / sds @ mass / np.sqrt(2 * np.pi)
        return self._in_sds(row, mean, sd, (special.ndtr(z) @ mass - P) / density)

    def _of_spread(self, is_tau, row):
        nodes, mass = self.t if is_tau else self.u, self.mass.sum(1).reshape(self.log_joint.shape)
        mass = mass.sum(1 if is_tau else 0)
        mean = mass @ np.exp(nodes)
        sd = np.sqrt(mass @ (np.exp(nodes) - mean) ** 2)
        fine = np.linspace(nodes[0], nodes[-1], 20 * len(nodes))
        density = CubicSpline(
            fine, np.exp(make_interp_spline(nodes, np.log(mass + 1e-300), 7)(fine)) / STEP
        )
        at = np.log(row[2:])
        return self._in_sds(
            row, mean, sd, (density.antiderivative()(at) - P) / density(at) * row[2:]
        )

    def _in_sds(self, row, mean, sd, of_quantiles):
        errors = np.array([row[0] - mean, row[1] - sd, *of_quantiles])[np.isfinite(row)]
        return np.abs(errors) / min(row[1], (row[4] - row[2]) / 3)

    def total_below(self, total):
        """P(tau^2 + tau_cluster^2 < total^2) in polar coordinates, where the edge is straight."""
        log_f = RectBivariateSpline(self.t, self.u, self.log_joint.clip(self.log_joint.max() - 200))
        x, weights = np.polynomial.legendre.leggauss(150)
        a, b = np.log(total) - 4 * (x + 1), np.arange(-14, 14, 0.05)
        t = a[:, None] - np.logaddexp(0, 2 * b) / 2
        inside = (t > self.t[0]) & (t + b > self.u[0])
        f = np.exp(log_f.ev(t, t + b) - self.log_marginal_likelihood) * inside
        return 4 * weights @ f.sum(1) * 0.05 / STEP**2
