"""The ways to write a set of priors, whatever the model."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesstrata.core.errors import DataError, listed, unknown
from bayesstrata.inputs.columns import as_list
from bayesstrata.priors import Flat, Normal, parse
from bayesstrata.priors.tabulated import label_of


def named(priors: Any) -> dict[str, Any]:
    """A set of priors by name. Those in a list, or one alone, are named by their text."""
    if isinstance(priors, Mapping):
        pairs = [(str(name), prior) for name, prior in priors.items()]
    else:
        pairs = [(_name(prior), prior) for prior in as_list(priors)]
    if not pairs:
        raise DataError("Give at least one prior, or leave priors out for the default set.")
    if len(by_name := dict(pairs)) < len(pairs):
        names = pd.Index([name for name, _ in pairs])
        raise DataError(
            f"Two priors share the name {listed(names[names.duplicated()].unique())}. "
            "Give a dict with a different name for each."
        )
    return by_name


def _name(prior: Any) -> str:
    if isinstance(prior, Mapping):
        return ", ".join(f"{key} ~ {_name(value)}" for key, value in prior.items())
    return label_of(prior)


def by_parameter(given: Any, parameters: Collection[str]) -> Mapping[str, Any]:
    """One member of a set. A prior alone is on mu if it is normal, else on the first parameter."""
    given = parse(given) if isinstance(given, str) else given
    if not isinstance(given, Mapping):
        return {"mu" if isinstance(given, Normal) else next(iter(parameters)): given}
    for parameter in given:
        if parameter not in parameters:
            raise unknown("parameter", parameter, parameters)
    return given


@contextmanager
def in_the_prior(name: str) -> Iterator[None]:
    """Say which member of the set an error is about."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In the prior {name!r}: {error}") from None


def around_tau_cluster(prior: Any) -> dict[str, Any]:
    """A default set's priors on tau_cluster: this one made narrower and wider."""
    factors = {"tau_cluster / 4": 1 / 4, "tau_cluster x 4": 4}
    return {name: {"tau_cluster": prior.scaled(by)} for name, by in factors.items()}


def around_mu(mu: Flat | Normal) -> dict[str, Normal]:
    """A default set's priors on mu: a normal one with its sd halved and doubled."""
    if not isinstance(mu, Normal):
        return {}
    factors = {"mu sd / 2": 0.5, "mu sd x 2": 2}
    return {name: replace(mu, sd=np.multiply(mu.sd, by).tolist()) for name, by in factors.items()}
