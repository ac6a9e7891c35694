"""Distributions that PyMC lacks: the noncentral hypergeometric, and those of effective counts."""

import hashlib
import inspect
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesstrata.core.arrays import Array
from bayesstrata.priors.base import custom_dist
from bayesstrata.strata.counts import hypergeometric, interpolation
from bayesstrata.strata.counts.likelihoods import Binomial, Hypergeometric
from bayesstrata.strata.counts.rates import LARGEST_MEAN

_FUNCTIONS: dict[str, Any] = {
    "exact": hypergeometric.evaluate,
    "interpolated": interpolation.log_likelihood,
}


class LogLikelihood(Op):
    """From eta and the data: each stratum's log likelihood, and its derivative in eta."""

    # The caches of compiled code see an operation's properties, but not the code that it calls.
    __props__ = ("function", "source")
    source = hashlib.sha256(
        "".join(map(inspect.getsource, [hypergeometric, interpolation])).encode()
    ).hexdigest()

    def __init__(self, function: str) -> None:
        self.function = function

    def make_node(self, *arrays: Any) -> Any:
        inputs = [pt.as_tensor(each).astype("float64") for each in arrays]
        return Apply(self, inputs, [pt.dvector(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = _FUNCTIONS[self.function](*inputs)[:2]

    def infer_shape(self, *arguments: Any) -> Any:
        eta_shape = arguments[-1][0]
        return [eta_shape, eta_shape]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        data = [grad_undefined(self, at, inputs[at]) for at in range(1, len(inputs))]
        return [cotangents[0] * outputs[1], *data]


@register_funcify_default_op_cache_key(LogLikelihood)
def _for_numba(op: LogLikelihood, **_: Any) -> Any:
    evaluate = _FUNCTIONS[op.function]

    @numba_njit
    def log_likelihood(*arrays: Array) -> tuple[Array, Array]:
        values = evaluate(*arrays)
        return values[0].copy(), values[1].copy()

    return log_likelihood


def interpolated(data: Hypergeometric, eta: Any, mean: Array, sd: Array) -> Any:
    """The log likelihoods, by polynomials where posteriors with these means and sds lie."""
    table = pm.Data("likelihood_table", interpolation.tabulate(data, mean, sd))
    return LogLikelihood("interpolated")(eta, table)[0]


def _logp(y: Any, eta: Any, n1: Any, n0: Any, m: Any) -> Any:
    return LogLikelihood("exact")(eta, y, n1, n0, m)[0]


def _random(eta: Array, n1: Array, n0: Array, m: Array, *, rng: Any, size: Any) -> Array:
    return Hypergeometric(m, n1, n0, m).draw(eta, rng)


def noncentral_hypergeometric(name: str, eta: Any, n1: Any, n0: Any, m: Any, **options: Any) -> Any:
    """Add the events among n1 treated, given m events in all, to the PyMC model in context."""
    return custom_dist(
        name,
        *(eta, n1, n0, m),
        logp=_logp,
        random=_random,
        dtype=options["observed"].dtype,
        class_name="NoncentralHypergeometric",
        **options,
    )


def _binomial_logp(y: Any, n: Any, eta: Any) -> Any:
    log_ways = pt.gammaln(n + 1) - pt.gammaln(y + 1) - pt.gammaln(n - y + 1)
    return log_ways - y * pt.softplus(-eta) - (n - y) * pt.softplus(eta)


def _binomial_random(n: Array, eta: Array, *, rng: Any, size: Any) -> Array:
    return Binomial(n, n).draw(eta, rng)


def binomial(name: str, n: Any, log_odds: Any, **options: Any) -> Any:
    """`pm.Binomial`, or for effective counts, which it would truncate, the same formula."""
    if n.dtype != "float64":
        return pm.Binomial(name, n, logit_p=log_odds, **options)
    formula = {"logp": _binomial_logp, "random": _binomial_random}
    return custom_dist(name, n, log_odds, **formula, class_name="EffectiveBinomial", **options)


def _poisson_logp(y: Any, mean: Any) -> Any:
    return y * pt.log(pt.where(y > 0, mean, 1)) - mean - pt.gammaln(y + 1)


def _poisson_random(mean: Array, *, rng: Any, size: Any) -> Array:
    return rng.poisson(mean, size).astype(float)


def poisson(name: str, mean: Any, **options: Any) -> Any:
    """`pm.Poisson`, or for effective counts the same formula."""
    mean = pt.minimum(mean, LARGEST_MEAN)
    if options["observed"].dtype != "float64":
        return pm.Poisson(name, mean, **options)
    formula = {"logp": _poisson_logp, "random": _poisson_random}
    return custom_dist(name, mean, **formula, class_name="EffectivePoisson", **options)
