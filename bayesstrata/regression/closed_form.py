"""The posterior of mu and of every beta_i given the variances, on plain arrays.

    y_i ~ N(X_i beta_i, sigma_i^2 I),   beta_i ~ N(mu, Sigma),   Sigma = root root'

A group enters through the triangular factor R_i of [X_i y_i], whose first p rows stand in for all
of its rows. Sigma is never inverted, so it may be singular.
"""

from dataclasses import dataclass

import numpy as np

from bayesstrata.core.arrays import Array


@dataclass(frozen=True)
class Coefficients:
    """Means and covariances. beta_i | mu has the mean beta_mean + pull (mu - mu_mean)."""

    mu_mean: Array
    mu_cov: Array
    beta_mean: Array
    beta_cov_given_mu: Array
    pull: Array

    @property
    def beta_cov(self) -> Array:
        """The covariance of each beta_i with mu integrated out."""
        return self.beta_cov_given_mu + self.pull @ self.mu_cov[..., None, :, :] @ self.pull.mT


def conditional(
    R: Array, root: Array, sigma: Array, prior: tuple[Array, Array] | None = None
) -> Coefficients:
    """The posterior for R (G, p + 1, p + 1), root (..., p, q) and sigma (..., G).

    `prior` is (A, b), for A mu ~ N(b, I); without it mu is flat.

    With beta_i = mu + root u_i and u_i ~ N(0, I), this is one least-squares problem in all the u_i
    and mu. A QR step in each group removes u_i, and one more solves for mu.
    """
    p, q = root.shape[-2:]
    root = root[..., None, :, :]
    data = R[:, :p] / sigma[..., None, None]
    spread = data[..., :p] @ root
    system = np.zeros((*spread.shape[:-2], p + q, q + p + 1))
    system[..., :p, :q] = spread
    system[..., :p, q:] = data
    system[..., p:, :q] = np.eye(q)
    system = np.linalg.qr(system, mode="r")

    batch = system.shape[:-3]
    about_mu = system[..., q:, q:].reshape(*batch, -1, p + 1)
    if prior is not None:
        belief = np.column_stack(prior)
        about_mu = np.concatenate([about_mu, np.broadcast_to(belief, batch + belief.shape)], -2)
    about_mu = np.linalg.qr(about_mu, mode="r")
    mu_root = np.linalg.inv(about_mu[..., :p, :p])
    mu = mu_root @ about_mu[..., :p, p:]

    beta_root = root @ np.linalg.inv(system[..., :q, :q])
    gain = beta_root @ system[..., :q, q:]
    pull = np.eye(p) - gain[..., :p]
    return Coefficients(
        mu_mean=mu[..., 0],
        mu_cov=mu_root @ mu_root.mT,
        beta_mean=(pull @ mu[..., None, :, :])[..., 0] + gain[..., p],
        beta_cov_given_mu=beta_root @ beta_root.mT,
        pull=pull,
    )
