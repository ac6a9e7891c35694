"""A regression or count model under other priors: the user's set, or a default one."""

from collections.abc import Mapping
from typing import Any

from bayesstrata.priors import Fixed, HalfCauchy, HalfNormal, HalfT
from bayesstrata.priors.base import ScalePrior
from bayesstrata.priors.prior_sets import around_mu, around_tau_cluster, by_parameter, in_the_prior
from bayesstrata.protocol import Model


def changes(model: Model, variant: Model) -> dict[str, tuple[Any, Any]]:
    """The old and the new prior of each parameter where they differ."""
    old, new = model.prior_keywords(), variant.prior_keywords()
    for priors in (old, new):
        priors |= {f"sd[{name}]": prior for name, prior in priors.pop("sd", {}).items()}
    return {name: (old[name], new[name]) for name in old if old[name] != new[name]}


def read_variants(model: Model, priors: Mapping[str, Any] | None) -> dict[str, Any]:
    """The model under each named prior. Whatever a prior does not mention stays as it was."""
    own, variants = model.prior_keywords(), {}
    for name, given in (variations(own) if priors is None else priors).items():
        with in_the_prior(name):
            given = by_parameter(given, own)
            if isinstance(given.get("sd"), Mapping):
                given = {**given, "sd": {**own["sd"], **given["sd"]}}
            variants[name] = model.with_priors(**given)
    return variants


def variations(own: dict[str, Any]) -> dict[str, Any]:
    """The chosen priors made narrower, wider and heavier in the tail, one at a time."""
    if "tau" in own:
        tau = own["tau"]
        if tau.proper and tau != Fixed(0):
            priors: dict[str, Any] = {"tau / 4": tau.scaled(1 / 4), "tau x 4": tau.scaled(4)}
        else:  # it has no scale to change
            tau = HalfNormal(1)
            priors = {"narrow": tau.scaled(1 / 4), "half-normal": tau, "wide": tau.scaled(4)}
        priors["half-Cauchy"] = HalfCauchy(_median(tau))
    else:
        sds = own["sd"].items()
        priors = {
            "sd / 4": {"sd": {name: prior.scaled(1 / 4) for name, prior in sds}},
            "sd x 4": {"sd": {name: prior.scaled(4) for name, prior in sds}},
            # As a half-t, a refit can use the default model's compiled code.
            "half-Cauchy": {"sd": {name: HalfT(1, _median(prior)) for name, prior in sds}},
        }
    if "tau_cluster" in own:
        priors |= around_tau_cluster(own["tau_cluster"])
    if "corr" in own:
        priors |= {"corr / 2": {"corr": own["corr"] / 2}, "corr x 2": {"corr": own["corr"] * 2}}
    for name in ("sigma", "sigma_spread"):
        if name in own and not isinstance(own[name], Fixed):
            priors[f"{name} x 4"] = {name: own[name].scaled(4)}
    return {"chosen": {}} | priors | around_mu(own["mu"])


def _median(prior: ScalePrior) -> float:
    return float(prior.quantile(0.5))
