"""Priors on a standard deviation from statements of belief."""

import math

from scipy.special import ndtri

from bayesstrata.core.errors import DataError, fraction, unknown
from bayesstrata.priors import scale
from bayesstrata.priors.base import ScalePrior

_NEEDS = "A belief about a standard deviation needs"
_SHAPES = {
    prior.family: prior
    for prior in [
        scale.HalfNormal(1),
        scale.HalfCauchy(1),
        scale.Exponential(1),
        scale.Uniform(0, 1),
        scale.DuMouchel(1),
        scale.UniformShrinkage(1),
    ]
}


def below(value: float, probability: float = 0.95, family: str = "half-normal") -> ScalePrior:
    """The prior of a family that puts this probability on tau being below a value.

    >>> print(below(3), below(3, 0.9, "exponential"))
    half-normal(1.531) exponential(1.303)
    """
    if not 0 < value < math.inf:
        raise DataError(f"{_NEEDS} a positive, finite value, not {value}.")
    fraction(probability, "A belief's probability", 0.95)
    if (shape := _SHAPES.get(str(family).lower())) is None:
        raise unknown("one-parameter family", family, _SHAPES)
    return shape.scaled(value / float(shape.quantile(probability)))


def between(lower: float, upper: float, probability: float = 0.95) -> ScalePrior:
    """The log-normal prior with this probability between two values, and equal tails outside.

    >>> print(between(0.5, 2).quantile([0.025, 0.5, 0.975]).round(3))
    [0.5 1.  2. ]
    """
    if not 0 < lower < upper < math.inf:
        raise DataError(
            f"{_NEEDS} 0 < lower < upper, not {lower} and {upper} "
            "(for a lower limit of 0, use below)."
        )
    fraction(probability, "A belief's probability", 0.95)
    low, high = math.log(lower), math.log(upper)
    return scale.LogNormal((low + high) / 2, float((high - low) / 2 / ndtri((1 + probability) / 2)))
