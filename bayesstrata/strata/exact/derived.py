"""Derived quantities of a normal strata model, in closed form where the fit is exact."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.core.quantities import Quantities
from bayesstrata.strata.exact.kernel import Targets
from bayesstrata.strata.exact.marginals import Marginals, describe
from bayesstrata.strata.strata_fit import dirichlet_average

if TYPE_CHECKING:
    from bayesstrata.strata.models import NormalModel


def exact(model: "NormalModel", title: str, labels: pd.Index, targets: Targets) -> Quantities:
    """Targets of the kernel under the exact posterior."""
    mixture = model.posterior.mixture(targets)
    return Quantities(title, labels, partial(describe, mixture), mixture.between)


def estimated_moments(model: "NormalModel", counts: Array) -> tuple[float, float]:
    """The mean and sd of W'theta, for W ~ Dirichlet(counts) independent of theta.

    With w = E(W), Var(W'theta | theta) = sum w_i (theta_i - w'theta)^2 / (sum(counts) + 1).
    """
    w = counts / counts.sum()
    average = model.posterior.mixture(model.reduction.combinations(w[None]))
    mean, variance = average.mean.item(), average.sd.item() ** 2
    thetas = Marginals(model, model.posterior, model.tau_prior).mixtures("theta")
    squares = np.concatenate([each.sd**2 + (each.mean - mean) ** 2 for each in thetas])
    return mean, math.sqrt(variance + (w @ squares - variance) / (counts.sum() + 1))


def estimated_average(model: "NormalModel", title: str, counts: Array, seed: int) -> Quantities:
    """theta_s with Dirichlet weights. It is no normal mixture, so its quantiles come from draws."""
    from bayesstrata.strata.exact.draws import draw_theta

    mean, sd = estimated_moments(model, counts)
    rng, size = np.random.default_rng(seed), int(np.clip(2e7 // len(counts), 4000, 100_000))
    parts = []
    for at in blocks(size, max(len(counts) // 32, 16)):
        hyperparameters = model.posterior.draw(len(range(size)[at]), rng)
        parts.append(
            dirichlet_average(draw_theta(model.reduction, *hyperparameters, rng), counts, rng)
        )
    note = f"The mean and sd are exact; the quantiles come from {size:,} independent draws."
    drawn = Quantities.from_draws(title, pd.Index(["theta_s"]), np.concatenate(parts)[None], note)
    return replace(drawn, describe=partial(_with_moments, drawn, mean, sd))


def _with_moments(drawn: Quantities, mean: float, sd: float, p: Array) -> Array:
    return np.array([[mean, sd, *drawn.describe(p)[0, 2:]]])
