"""Every analysis takes a model or its fit."""

from typing import Any

from bayesstrata.core.errors import DataError
from bayesstrata.fits import Shareable
from bayesstrata.strata.models import NormalModel


def model_of(subject: Any) -> Any:
    """A fit's model. Anything else is returned as it is."""
    return getattr(subject, "model", subject) if isinstance(subject, Shareable) else subject


def normal_model(subject: Any, job: str) -> NormalModel:
    """The normal strata model that a user gave, for a job that needs its closed form."""
    if not isinstance(model := model_of(subject), NormalModel):
        raise DataError(
            f"{job} needs a normal strata model, such as bs.Anchored(strata), or its fit, not a "
            f"{type(model).__name__}. Regression and count fits have sensitivity, power-scaling "
            "and predictive checks."
        )
    return model
