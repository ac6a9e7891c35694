"""The posterior of sd, corr and sigma without MCMC: the marginal likelihood times the priors.

It is integrated over weighted points. The draws only say where to put those, so wrong draws can
make the answer less precise, but not wrong. Nothing here is shared with the sampler's graph.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv, ndtr, ndtri, softmax

from bayesstrata.core.arrays import Array, blocks
from bayesstrata.mcmc.validation import FEWEST_DRAWS, PROBABILITIES, Reference, compare
from bayesstrata.priors import Fixed
from bayesstrata.regression.draws_layout import between_groups, corr_root, partial_angles
from bayesstrata.regression.marginal import GroupLikelihood, own_scatter

if TYPE_CHECKING:
    from bayesstrata.regression.regression_fit import RegressionFit

MOST_FOR_QUADRATURE = 2  # free parameters
MOST_PARAMETERS = 50  # past this, the weight falls on a handful of points
_MOST_TO_RETRY = 12  # past this, uneven weights come from the dimension, and not from wrong draws
_SIGMA_NODES = 8
_KNOTS = np.linspace(-2.5, 2.5, 9)  # normal scores at which the points match the draws
_BLOCK = 2**15  # numbers in an array, to stay in the processor's cache


class Variances:
    """A model's variances as a vector: the logs of its scales, then atanh(partial correlations)."""

    def __init__(self, fit: "RegressionFit") -> None:
        model, self.scatter = fit.model, own_scatter(fit)
        self.model, self.likelihood, priors = model, GroupLikelihood(model), model.hierarchy
        self.scales = [*priors.sd, *filter(None, [priors.sigma, priors.sigma_spread])]
        self.q = len(priors.sd)
        self.pairs = np.triu_indices(self.q if priors.corr else 0, 1)
        is_free = [not isinstance(prior, Fixed) for prior in self.scales]
        self.free = np.array(is_free + [True] * len(self.pairs[0]))
        self.by_group = priors.sigma_spread not in (None, Fixed(0))

    def of_draws(self, posterior: Any) -> Array:
        """The free coordinates of each draw."""
        subjects, size = self.model.hierarchy.subjects, posterior["mu"][..., 0].size
        at = {prior: posterior[name].to_numpy() for prior, name in subjects.items()}
        names = [name for name in ("sd", "sigma", "sigma_spread") if name in at]
        x = [np.log(at[name]).reshape(size, -1) for name in names]
        if "corr" in at:
            x.append(partial_angles(corr_root(at["corr"], self.q)).reshape(size, -1))
        return np.hstack(x)[:, self.free]

    def weigh(self, points: Array, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
        """The log posterior density of each point, and the variables there, by name."""
        priors, q = self.model.hierarchy, self.q
        x = np.zeros((len(points), len(self.free)))
        x[:, self.free] = points
        scales, log_density = np.exp(x[:, : len(self.scales)]), np.zeros(len(x))
        for k, prior in enumerate(self.scales):
            if isinstance(prior, Fixed):
                scales[:, k] = prior.value
            else:
                log_density += prior.logpdf_of_log(x[:, k])

        # Each partial correlation takes a share of what is left of its row of corr's root.
        L = np.tile(np.eye(q), (len(x), 1, 1))
        for b, a, z in zip(*self.pairs, x[:, len(self.scales) :].T, strict=True):
            log_density += np.log(L[:, a, a] / np.cosh(z) ** 2)
            L[:, a, b], L[:, a, a] = L[:, a, a] * np.tanh(z), L[:, a, a] / np.cosh(z)
        if priors.corr:  # LKJ is |corr|^(shape - 1), and the rest is the Jacobian of L L'
            powers = 2 * (priors.corr - 1) + np.arange(q)[::-1]
            log_density += np.log(L.diagonal(0, 1, 2)) @ powers

        root = scales[:, :q, None] * L
        found = {name: values for name, (_, values) in between_groups(self.model, root).items()}
        names = [priors.subjects.get(name) for name in ("sigma", "sigma_spread")]
        found |= dict(zip(filter(None, names), scales[:, q:].T, strict=True))
        cost = len(self.model.groups.n) * (_SIGMA_NODES if self.by_group else q)
        parts = [
            self._log_likelihood(priors.loading @ root[at], scales[at, q:], rng)
            for at in blocks(len(x), cost, _BLOCK)
        ]
        log_likelihood, sigma = map(np.concatenate, zip(*parts, strict=True))
        return log_density + log_likelihood, found | ({"sigma": sigma} if self.by_group else {})

    def _log_likelihood(
        self, root: Array, scales: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """With mu and every beta_i integrated out, and every sigma_i, of which there is a draw."""
        likelihood, shape = self.likelihood, (len(root), len(self.model.groups.n))
        z = rng.standard_normal(root.shape[:2])
        if not self.by_group:
            sigma = np.broadcast_to(scales[:, :1] if scales.size else 1.0, shape)
            return likelihood.over_mu(root, sigma, z)[0], sigma[:, :0]
        # Given mu the groups are independent, so each sigma_i is one integral. The closed form at
        # likely values supplies a mu, and each group's integral then replaces its term there.
        likely, nodes, log_weights = likelihood.sigma_nodes(
            scales[:, 0], scales[:, 1], self.scatter, _SIGMA_NODES, rng.random(shape)
        )
        # Uncertain sigmas give mu longer tails than a normal's, so it is drawn from a Student-t.
        p, df = z.shape[1], 2 + z.shape[1]
        z *= np.sqrt(df / rng.chisquare(df, (len(z), 1)))
        log_likelihood, mu = likelihood.over_mu(root, likely, z)
        log_likelihood += (df + p) / 2 * np.log1p(np.vecdot(z, z) / df) - np.vecdot(z, z) / 2
        terms = likelihood.given_mu(mu, root, np.concatenate([likely[None], nodes]))
        sums = np.nan_to_num(np.exp(terms[1:] - terms[0] + log_weights)).cumsum(0)
        chosen = (sums < rng.random(shape) * sums[-1]).sum(0, keepdims=True)
        return log_likelihood + np.log(sums[-1]).sum(1), np.take_along_axis(nodes, chosen, 0)[0]


def compare_variances(fit: "RegressionFit") -> tuple[list[pd.DataFrame], str]:
    """Rows for `judge`, and a sentence on how they were made, or on why there are none."""
    variances, posterior = Variances(fit), fit.stored["posterior"]
    dimension, G = int(variances.free.sum()), len(fit.model.groups.n)
    cannot = "The variances could not be checked, so only the diagnostics speak for them:"
    if dimension == 0 and not variances.by_group:
        return [], "The priors fix the variances."
    if dimension > MOST_PARAMETERS:
        return [], f"{cannot} importance sampling cannot cover {dimension} parameters."

    # Many groups cost more, but their posterior is nearly normal, and needs fewer points.
    size = int(np.clip(2**18 // (G * variances.q), 1024, 4096)) * (1 + dimension // 10)
    is_quadrature = dimension <= MOST_FOR_QUADRATURE and not variances.by_group
    rng = np.random.default_rng(int(posterior.attrs.get("seed", 0)))
    with np.errstate(all="ignore"):
        guide = drawn = variances.of_draws(posterior)
        for _ in range(4 if dimension <= _MOST_TO_RETRY else 1):
            points, log_proposal = _points(guide, size, rng)
            log_density, found = variances.weigh(points, rng)
            log_weights = np.nan_to_num(log_density - log_proposal, nan=-1e300, posinf=-1e300)
            weights = softmax(log_weights)
            if (effective := _effective(weights)) >= (size / 4 if is_quadrature else FEWEST_DRAWS):
                break
            # The draws may be far from the posterior. Cover the heaviest points as well.
            clipped = softmax(np.minimum(log_weights, np.quantile(log_weights, 0.95)))
            guide = np.vstack([drawn, points[rng.choice(size, 3 * len(drawn), p=clipped)]])
    if not effective >= FEWEST_DRAWS:
        return [], (
            f"{cannot} importance sampling left {effective:.0f} effective points, "
            f"where {FEWEST_DRAWS} are needed."
        )

    kept, tables = weights > 1e-12 / size, []
    is_exact = is_quadrature and effective > size / 4
    for name, values in found.items():
        exact = values[kept].reshape(kept.sum(), -1).T
        tables += _rows(fit, name, exact, weights[kept], is_exact)
    rows = [each[each["ess"] >= FEWEST_DRAWS] for each in tables]
    scarce = sum(map(len, tables)) - sum(map(len, rows))
    if not sum(map(len, rows)):
        return [], f"{cannot} they have too few effective draws."
    how = "quadrature" if is_exact else f"importance sampling ({effective:,.0f} effective points)"
    scope = f"The variances were checked against the marginal likelihood and the priors, by {how}."
    return rows, scope + (f" Too few effective draws for {scarce} comparisons." if scarce else "")


def _effective(weights: Array) -> float:
    """Kish's number of points, or fewer if one is so heavy that heavier ones may be unseen."""
    return 1 / max(float(weights @ weights), weights.max() / 2)


def _points(guide: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """A lattice with the guide's margins and correlations but longer tails, and its log density."""
    if not (dimension := guide.shape[1]):
        return np.zeros((size, 0)), np.zeros(size)
    knots = np.quantile(guide, ndtr(_KNOTS), axis=0).T
    scores = np.array([np.interp(x, at, _KNOTS) for x, at in zip(guide.T, knots, strict=True)])
    root = np.linalg.cholesky(np.nan_to_num(np.corrcoef(scores)) + 1e-6 * np.eye(dimension))

    # Kronecker's lattice fills a few dimensions far more evenly than random points do.
    u = rng.random((size, dimension + 1))
    steps = np.sqrt([2, 3, 5])[: dimension + 1]
    u[:, : len(steps)] = (u[0, : len(steps)] + np.arange(size)[:, None] * steps) % 1
    df = 4 + dimension
    t = ndtri(u[:, :-1]) * np.sqrt(df / 2 / gammaincinv(df / 2, u[:, -1:]))
    z = t @ root.T
    piece = np.clip(np.searchsorted(_KNOTS, z) - 1, 0, len(_KNOTS) - 2)
    slopes = (np.diff(knots) / np.diff(_KNOTS))[np.arange(dimension), piece]
    points = knots[np.arange(dimension), piece] + slopes * (z - _KNOTS[piece])
    log_t = -(df + dimension) / 2 * np.log1p((t**2).sum(1) / df)
    return points, log_t - np.log(slopes).sum(1)


def _rows(
    fit: "RegressionFit", name: str, exact: Array, weights: Array, is_exact: bool
) -> list[pd.DataFrame]:
    """One variable's comparisons, on a scale where it has every moment."""
    scale, transform = ("atanh", np.arctanh) if name.startswith("corr") else ("log", np.log)
    labels, draws = np.array([f"{scale}({each})" for each in fit.labels(name)]), fit.values(name)
    # A prior may fix a value, and rounding may hold a correlation at 1.
    varies = np.ptp(exact, axis=1) > 1e-9 * np.abs(exact).max(1)
    if scale == "atanh":
        varies &= np.abs(exact).max(1) < 1 - 1e-13
    tables = []
    for block in blocks(int(varies.sum()), draws[0].size, 2**20):
        at = np.flatnonzero(varies)[block]
        reference = _reference(transform(exact[at]), weights)
        reference = reference._replace(size=None) if is_exact else reference
        tables.append(compare(labels[at].tolist(), transform(draws[at]), reference))
    return tables


def _reference(values: Array, weights: Array) -> Reference:
    """Summaries of weighted points, each with the number of independent draws that it is worth."""
    mean = values @ weights
    x = values - mean[:, None]
    sd = np.sqrt(x**2 @ weights)
    order = values.argsort()
    position = (weights[order].cumsum(1)[..., None] < PROBABILITIES).sum(1)
    quantiles = np.take_along_axis(values, np.take_along_axis(order, position, 1), 1)
    sizes = []
    for series in (x, x**2, *(values <= cut[:, None] for cut in quantiles.T)):
        squares = (series - (series @ weights)[:, None]) ** 2
        sizes.append(np.minimum(squares @ weights / (squares @ weights**2), _effective(weights)))
    return Reference(mean, sd, (x**2) ** 2 @ weights / sd**4, quantiles, np.array(sizes))
