"""Model 1 with heavy tails, in which an outlying stratum has little pull on the others.

Y_i     ~ N(theta_i, se_i^2)
theta_i = mu + tau t_i,   t_i ~ Student-t(nu)
mu flat,   tau ~ half-normal
theta_s = sum w_i theta_i

tau is a scale. The standard deviation between strata is tau sqrt(nu / (nu - 2)).
"""

import arviz as az
import numpy as np
import pymc as pm


def build(y, se, w, nu=4, tau_scale=10):
    with pm.Model(coords={"stratum": range(len(y))}) as model:
        mu = pm.Flat("mu")
        tau = pm.HalfNormal("tau", tau_scale)
        z = pm.StudentT("z", nu, dims="stratum")
        theta = pm.Deterministic("theta", mu + tau * z, dims="stratum")
        pm.Deterministic("theta_s", theta @ w)
        pm.Normal("y", theta, se, observed=y, dims="stratum")
    return model


if __name__ == "__main__":
    # The effect of coaching in eight schools (Rubin, 1981).
    y = np.array([28, 8, -3, 7, -1, 1, 18, 12])
    se = np.array([15, 10, 16, 11, 9, 11, 10, 18])
    model = build(y, se, np.full(8, 1 / 8))
    draws = pm.sample(model=model, chains=4, target_accept=0.95, nuts_sampler="nutpie")
    print(az.summary(draws, var_names=["theta_s", "mu", "tau", "theta"], ci_prob=0.95))
