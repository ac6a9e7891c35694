"""How often a correct sampler fails its own checks, on random data sets."""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesstrata as bs


def random_model(seed):
    """2 to 120 strata, from homogeneous to far apart, some with theta tied to the weights."""
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 3, 5, 8, 15, 40, 120])
    se = rng.lognormal(0, rng.choice([0.1, 0.5, 1]), n)
    w = rng.lognormal(0, rng.choice([0.1, 1, 2]), n)
    theta = rng.choice([0, 0.5, 2, 10]) * rng.normal(size=n) + rng.choice([0, 0, 1, 3]) * np.log(w)
    return [bs.Model1, bs.Model2, bs.Anchored][seed % 3](bs.Strata(rng.normal(theta, se), se, w))


def random_counts(seed):
    """2 to 40 strata of 1 to thousands of trials, from rare events to common, half with weights."""
    rng = np.random.default_rng(seed)
    count = rng.choice([2, 3, 5, 8, 15, 40])
    n = np.ceil(rng.choice([8, 30, 300, 5000]) * rng.lognormal(0, 0.5, count)).astype(int)
    w, base = rng.lognormal(0, rng.choice([0.5, 1, 2]), count), rng.choice([0, -1, -3])
    eta = rng.choice([0, 0.3, 1]) * rng.normal(size=count) + rng.choice([0, 0, 0.4]) * np.log(w)
    y, w = rng.binomial(n, expit(base + eta)), w if seed % 2 else None
    if seed % 3 == 0:
        return bs.Proportions(y, n, w)
    if seed % 3 == 1:
        return bs.Rates(rng.poisson(n * np.exp(base + eta)), n, w)
    controls = rng.binomial(n, expit(base))
    controls[0] = max(controls[0], not y[0])  # so that some table has an event
    return bs.OddsRatios(y, n, controls, n, w)


def random_regression(seed):
    """2 to 100 groups of 1 to 40 rows, with up to 4 coefficients, under every option."""
    rng = np.random.default_rng(seed)
    G, p = rng.choice([2, 4, 8, 20, 40, 100], p=[0.1, 0.2, 0.3, 0.2, 0.1, 0.1]), rng.integers(4)
    sizes = rng.integers(1, rng.choice([4, 12, 41]), G) + (np.arange(G) < 2) * (p + 2)
    codes = np.repeat(np.arange(G), sizes)
    X = rng.normal(rng.choice([0, 0, 3]), 1, (len(codes), p))
    beta = rng.normal(1, rng.choice([0, 0.3, 2], p + 1), (G, p + 1))[codes]
    se = rng.lognormal(0, rng.choice([0, 0.3, 1]), G)[codes]
    y = rng.normal(beta[:, 0] + (X * beta[:, 1:]).sum(1), se)
    residual = ["by_group", "common", "by_group", "known"][seed % 4]
    groups = bs.Groups.from_arrays(X, y, codes, se=se if residual == "known" else None)
    fixed = groups.coefficients[1:][rng.random(p) < 0.3]
    return bs.RandomCoefficients(groups, residual, ["full", "full", "diagonal"][seed % 3], fixed)


def outcomes(make, runs, first=1000):
    for seed in range(first, first + runs):
        fit = make(seed).sample(seed=seed, progress=False)
        checks = fit.diagnostics
        if not fit.passed:
            print(seed, fit.model.name, *checks.problems, fit.validation.verdict, file=sys.stderr)
        yield {
            "model": fit.model.name,
            "runs": 1,
            "failed validation": not fit.validation.passed,
            "variances not checked": "could not be checked" in fit.validation.verdict,
            "had a divergence": checks.divergences > 0,
            "failed diagnostics": not checks.passed,
        }


def table():
    warnings.simplefilter("ignore", bs.FitWarning)
    runs = {random_model: 600, random_counts: 300, random_regression: 300}
    rows = [row for make, count in runs.items() for row in outcomes(make, count)]
    counts = pd.DataFrame(rows).groupby("model").sum().reset_index()
    return [[name.capitalize() for name in counts], *counts.to_numpy().tolist()]
