"""Priors. Each is defined once, and serves the quadrature and the PyMC models alike.

>>> import bayesstrata as bs
>>> bs.priors.HalfNormal(5) == bs.priors.parse("half-normal(5)")
True
"""

from bayesstrata.priors.beliefs import below, between
from bayesstrata.priors.location import Flat, Logistic, Normal
from bayesstrata.priors.presets import LogitProportion, LogOddsRatio
from bayesstrata.priors.scale import (
    DuMouchel,
    Exponential,
    Fixed,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfT,
    InverseGamma,
    Jeffreys,
    LogNormal,
    Uniform,
    UniformShrinkage,
)
from bayesstrata.priors.text import parse

__all__ = [
    "DuMouchel",
    "Exponential",
    "Fixed",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfT",
    "InverseGamma",
    "Jeffreys",
    "LogNormal",
    "LogOddsRatio",
    "Logistic",
    "LogitProportion",
    "Normal",
    "Uniform",
    "UniformShrinkage",
    "below",
    "between",
    "parse",
]
