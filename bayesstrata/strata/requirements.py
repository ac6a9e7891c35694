"""What an analysis may need of a model of strata: a closed form, and a density to check."""

import math
from typing import Any

from bayesstrata.core.errors import DataError
from bayesstrata.priors import Fixed
from bayesstrata.protocol import model_of
from bayesstrata.strata.normal_model import NormalModel
from bayesstrata.strata.strata_model import StrataModel


def normal_model(subject: Any, job: str) -> NormalModel:
    """The model that a user gave, or its fit's, for a job that needs a closed form."""
    model = model_of(subject)
    if not getattr(model, "has_closed_form", False):
        raise DataError(
            f"{job} needs a normal strata model, such as bs.Anchored(strata), or its fit, not a "
            f"{type(model).__name__}. Regression and count fits have sensitivity, power-scaling "
            "and predictive checks."
        )
    return model


def checkable_model(subject: Any, job: str) -> NormalModel:
    """The same, unless its tau is infinite."""
    model = normal_model(subject, job)
    require_finite_tau(model, job)
    return model


def require_finite_tau(model: StrataModel, job: str) -> None:
    """With an infinite tau, the estimates have no density."""
    if model.tau_prior == Fixed(math.inf):
        raise DataError(f"{job} is undefined for an infinite tau. Give tau a prior.")


def require_density(model: NormalModel, job: str) -> None:
    """With tau = 0, an estimate without error fixes the other strata exactly."""
    if model.tau_prior == Fixed(0) and not model.reduction.kernel.v.all():
        raise DataError(f"{job} is undefined with tau = 0 and a census stratum. Give tau a prior.")
