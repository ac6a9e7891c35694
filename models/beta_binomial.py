"""The beta-binomial model of Gelman et al., Bayesian Data Analysis, third edition, section 5.3.

y_i ~ Binomial(n_i, theta_i),   theta_i ~ Beta(alpha, beta)
p(alpha, beta) = (alpha + beta)^(-5/2)
theta_s = sum w_i theta_i

That prior is uniform on the mean, alpha / (alpha + beta), and on tau = (alpha + beta)^(-1/2).
A uniform mean has a logistic log odds, mu.
"""

import arviz as az
import numpy as np
import pymc as pm


def build(y, n, w):
    with pm.Model(coords={"stratum": range(len(y))}) as model:
        mu = pm.Logistic("mu", 0, 1)
        tau = pm.HalfFlat("tau")
        alpha = pm.Deterministic("alpha", pm.math.invlogit(mu) / tau**2)
        beta = pm.Deterministic("beta", pm.math.invlogit(-mu) / tau**2)
        theta = pm.Beta("theta", alpha, beta, dims="stratum")
        pm.Deterministic("theta_s", theta @ w)
        pm.Binomial("y", n, theta, observed=y, dims="stratum")
    return model


if __name__ == "__main__":
    # Tumours in every fifth of the 71 groups of rats in that book (Tarone, 1982).
    y = np.array([0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 4])
    n = np.array([20, 20, 19, 20, 18, 20, 20, 27, 20, 20, 20, 22, 23, 20, 14])
    model = build(y, n, np.full(len(y), 1 / len(y)))
    draws = pm.sample(model=model, chains=4, target_accept=0.95, nuts_sampler="nutpie")
    print(az.summary(draws, var_names=["theta_s", "alpha", "beta", "theta"], ci_prob=0.95))
