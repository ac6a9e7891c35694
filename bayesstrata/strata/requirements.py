"""The two values of a fixed tau at which the estimates have no density to check."""

import math
from typing import Any

from bayesstrata.core.errors import DataError
from bayesstrata.priors import Fixed
from bayesstrata.strata.models import NormalModel
from bayesstrata.strata.subjects import normal_model


def checkable_model(subject: Any, job: str) -> NormalModel:
    """The normal strata model that a user gave, unless its tau is infinite."""
    model = normal_model(subject, job)
    if model.tau_prior == Fixed(math.inf):
        raise DataError(f"{job} is undefined for an infinite tau. Give tau a prior.")
    return model


def require_density(model: NormalModel, job: str) -> None:
    """With tau = 0, an estimate without error fixes the other strata exactly."""
    if model.tau_prior == Fixed(0) and not model.reduction.kernel.v.all():
        raise DataError(f"{job} is undefined with tau = 0 and a census stratum. Give tau a prior.")
