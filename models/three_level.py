"""Model 1 with its strata in clusters, which meta-analysts call the three-level model.

Y_i          ~ N(theta_i, se_i^2)
theta_i      ~ N(mu_cluster_j, tau^2),   for stratum i in cluster j
mu_cluster_j ~ N(mu, tau_cluster^2)
mu flat,   tau ~ half-normal,   tau_cluster ~ half-normal
theta_s = sum w_i theta_i
"""

import arviz as az
import numpy as np
import pymc as pm


def build(y, se, w, cluster, tau_scale=0.5):
    """`cluster` numbers each stratum's cluster from 0."""
    coords = {"stratum": range(len(y)), "cluster": range(cluster.max() + 1)}
    with pm.Model(coords=coords) as model:
        mu = pm.Flat("mu")
        tau = pm.HalfNormal("tau", tau_scale)
        tau_cluster = pm.HalfNormal("tau_cluster", tau_scale)
        z_cluster = pm.Normal("z_cluster", dims="cluster")
        mu_cluster = pm.Deterministic("mu_cluster", mu + tau_cluster * z_cluster, dims="cluster")
        z = pm.Normal("z", dims="stratum")
        theta = pm.Deterministic("theta", mu_cluster[cluster] + tau * z, dims="stratum")
        pm.Deterministic("theta_s", theta @ w)
        pm.Normal("y", theta, se, observed=y, dims="stratum")
    return model


if __name__ == "__main__":
    # The effect of a modified school calendar, in the first 15 schools and 4 districts of
    # Konstantopoulos (2011).
    y = np.array([-18, -22, 23, -30, 13, -26, 19, 32, 45, 38, 29, 16, 65, 36, 60]) / 100
    variance = np.array([118, 118, 144, 144, 14, 14, 15, 24, 23, 43, 12, 20, 4, 4, 7]) / 1000
    district = np.repeat(range(4), [4, 4, 3, 4])
    model = build(y, np.sqrt(variance), np.full(15, 1 / 15), district)
    draws = pm.sample(model=model, chains=4, nuts_sampler="nutpie", target_accept=0.95)
    print(az.summary(draws, var_names=["mu", "tau", "tau_cluster", "mu_cluster"], ci_prob=0.95))
