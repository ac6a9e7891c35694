"""Stratum rates: Model 1 on the log rate, under a Poisson likelihood.

y_i ~ Poisson(exposure_i theta_i)
log(theta_i) = mu + delta_i,   delta_i ~ N(0, tau^2)
mu ~ N(0, 10^2),   tau ~ half-normal
theta_s = sum w_i theta_i, the directly standardised rate if w is a standard population

With expected counts as the exposure, theta_i is a standardised mortality ratio.
"""

import arviz as az
import numpy as np
import pymc as pm


def build(y, exposure, w, tau_scale=1):
    with pm.Model(coords={"stratum": range(len(y))}) as model:
        mu = pm.Normal("mu", 0, 10)
        tau = pm.HalfNormal("tau", tau_scale)
        z = pm.Normal("z", dims="stratum")
        theta = pm.Deterministic("theta", pm.math.exp(mu + tau * z), dims="stratum")
        pm.Deterministic("theta_s", theta @ w)
        pm.Poisson("y", exposure * theta, observed=y, dims="stratum")
    return model


if __name__ == "__main__":
    # Down syndrome per 100,000 fifth or later births, in six groups of the mother's age. The
    # standard population is all births (Fleiss, 1981, by way of the R package epitools).
    y = np.array([0, 8, 63, 112, 262, 295])
    births = np.array([327, 30666, 123419, 149919, 104088, 34392])
    standard = np.array([319933, 931318, 786511, 488235, 237863, 61313])
    model = build(y, births / 100_000, standard / standard.sum())
    draws = pm.sample(model=model, chains=4, target_accept=0.95, nuts_sampler="nutpie")
    print(az.summary(draws, var_names=["theta_s", "mu", "tau", "theta"], ci_prob=0.95))
