"""The anchored model: Model 1, with theta free to follow the weights and standard errors.

Y_i     ~ N(theta_i, se_i^2)
theta_i = mu + beta (x_i - sum w x) + delta_i,   x_i = w_i se_i^2 / sqrt(sum w^2 se^2)
delta_i ~ N(0, tau^2 T_i),   T_i = 1 + (x_i - mean(x))^2 / mean(x^2)
mu flat,   beta ~ Cauchy(0, 1),   tau ~ half-normal
theta_s = sum w_i theta_i
"""

import arviz as az
import pymc as pm

import bayesstrata as bs


def build(y, se, w, tau_scale=5):
    x = w * se**2 / (w**2 @ se**2) ** 0.5
    T = 1 + (x - x.mean()) ** 2 / (x**2).mean()
    with pm.Model(coords={"stratum": range(len(y))}) as model:
        mu = pm.Flat("mu")
        beta = pm.Cauchy("beta", 0, 1)
        tau = pm.HalfNormal("tau", tau_scale)
        z = pm.Normal("z", dims="stratum")
        delta = tau * T**0.5 * z
        theta = pm.Deterministic("theta", mu + beta * (x - w @ x) + delta, dims="stratum")
        pm.Deterministic("theta_s", theta @ w)
        pm.Normal("y", theta, se, observed=y, dims="stratum")
    return model


if __name__ == "__main__":
    plans = bs.datasets.medicaid()
    y, se, size = plans[["mean", "se", "size"]].to_numpy().T
    model = build(y, se, size / size.sum())
    draws = pm.sample(model=model, chains=4, nuts_sampler="nutpie")
    print(az.summary(draws, var_names=["theta_s", "mu", "tau"], ci_prob=0.95))
