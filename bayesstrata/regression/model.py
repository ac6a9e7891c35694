"""Reiter's hierarchical regression: the description of a model, and the ways to fit it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bayesstrata.arrays import Array
from bayesstrata.columns import as_list
from bayesstrata.display import Printable, Section
from bayesstrata.errors import DataError, listed, unknown
from bayesstrata.priors import Fixed, Flat, Jeffreys
from bayesstrata.priors.base import Prior, ScalePrior
from bayesstrata.priors.text import as_location_prior, as_scale_prior
from bayesstrata.regression.data import Groups
from bayesstrata.regression.hierarchy import Hierarchy

if TYPE_CHECKING:
    from bayesstrata.regression.fit import RegressionFit
    from bayesstrata.regression.given import Given
    from bayesstrata.regression.ml import MLFit

_ERRORS = {
    "by_group": "y_ij ~ Normal(x_ij beta_i, sigma_i^2)",
    "common": "y_ij ~ Normal(x_ij beta_i, sigma^2)",
    "known": "y_i ~ Normal(X_i beta_i, V_i), with V_i known",
}


@dataclass(frozen=True, repr=False, eq=False)
class RandomCoefficients(Printable):
    """A regression in each group, with the coefficients drawn from one normal distribution.

        y_ij ~ N(x_ij beta_i, sigma_i^2),   beta_i ~ N(mu, Sigma),   Sigma = diag(sd) corr diag(sd)

    `residual` is "by_group", "common" or "known"; left out, it is "known" for groups with
    standard errors and otherwise "by_group". `covariance` is "full" or "diagonal". The
    coefficients or terms in `fixed` are the same in every group.

    The rest are priors, which `ml` ignores. `sd` is one prior for every varying coefficient, a
    list, or a dict by name; `corr` is the LKJ shape; `sigma` is on the common or typical residual
    sd, and `sigma_spread` on the sd of log sigma_i. With `centre`, the priors on a full Sigma
    are for the intercept at the predictors' means. Printing the model shows them all.

    >>> import bayesstrata as bs
    >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    >>> model = bs.RandomCoefficients(groups, sd={"Days": bs.priors.HalfNormal(10)})
    >>> print(*model.priors.sd, sep="; ")
    half-t(3, 118.6); half-normal(10)
    """

    groups: Groups
    residual: str = ""
    covariance: str = "full"
    fixed: Sequence[str] = ()
    mu: Any = Flat()  # noqa: RUF009  (priors are frozen)
    sd: Any = None
    corr: float = 2.0
    sigma: Any = None
    sigma_spread: Any = None
    centre: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.groups, Groups):
            kind = type(self.groups).__name__
            raise DataError(f"Expected Groups, not {kind}. Build them with Groups.from_frame.")
        self._set("residual", self.residual or ("known" if self.groups.known else "by_group"))
        self._set("fixed", tuple(as_list(self.fixed)))
        self._check_structure()
        self._set("mu", as_location_prior(self.mu, "mu"))
        if not isinstance(self.mu, Flat):
            self.mu.arrays(len(self.varying))
        if not (isinstance(self.corr, Real) and 0 < self.corr < math.inf):
            raise DataError(f"corr is the LKJ shape: give a positive number, not {self.corr!r}.")
        if self.sd is not None:
            given = self._by_coefficient(self.sd).items()
            self._set("sd", {name: _scale_prior(prior, f"sd[{name}]") for name, prior in given})
        for name, uses in [("sigma", ["by_group", "common"]), ("sigma_spread", ["by_group"])]:
            if (prior := getattr(self, name)) is None:
                continue
            if self.residual not in uses:
                raise DataError(f"residual={self.residual!r} has no {name}. Leave out its prior.")
            self._set(name, _scale_prior(prior, name))

    @cached_property
    def varying(self) -> NDArray[np.bool_]:
        """Which coefficients differ between groups."""
        return self.groups.varying(self.fixed)

    @cached_property
    def priors(self) -> Hierarchy:
        """Every prior, with the defaults worked out from the data."""
        return Hierarchy.of(self)

    @property
    def mu_equations(self) -> tuple[Array, Array]:
        """A and b, for A mu ~ N(b, I). Both are zero under a flat prior."""
        p = len(self.varying)
        if isinstance(self.mu, Flat):
            return np.zeros((p, p)), np.zeros(p)
        mean, sd = self.mu.arrays(p)
        return np.diag(1 / sd), mean / sd

    def ml(self, reml: bool = False) -> "MLFit":
        """Maximum likelihood, or restricted maximum likelihood.

        >>> import bayesstrata as bs
        >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
        >>> round(bs.RandomCoefficients(groups, "common").ml().loglik, 2)
        -875.97
        """
        from bayesstrata.regression.ml import fit_ml

        return fit_ml(self, reml)

    def given(self, Sigma: Any, sigma: Any = None) -> "Given":
        """The posterior of mu and every beta_i, in closed form, if the variances were these.

        >>> import bayesstrata as bs
        >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
        >>> bs.RandomCoefficients(groups).given([[600, 10], [10, 35]], 25).mu.round(2).tolist()
        [251.41, 10.47]
        """
        from bayesstrata.regression.given import given

        return given(self, Sigma, sigma)

    def to_pymc(self, form: str = "textbook") -> Any:
        """An ordinary `pm.Model` to read, extend or sample; "conditional" is what `sample` runs.

        >>> import bayesstrata as bs
        >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
        >>> bs.RandomCoefficients(groups).to_pymc().named_vars_to_dims["beta"]
        ('group', 'coefficient')
        """
        from bayesstrata.regression import graph, textbook

        forms = {"textbook": textbook.build, "conditional": lambda model: graph.build(model).graph}
        if form not in forms:
            raise unknown("form", form, forms)
        return forms[form](self)

    def sample(self, **settings: Any) -> "RegressionFit":
        """The posterior by NUTS, diagnosed and validated. The keywords are those of `Settings`.

        >>> import bayesstrata as bs
        >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
        >>> bs.RandomCoefficients(groups).sample(seed=1).summary("mu").index.tolist()
        ['mu[Intercept]', 'mu[Days]']
        """
        from bayesstrata.regression import mcmc

        return mcmc.sample(self, settings).checked()

    def sample_given(self, Sigma: Any, sigma: Any = None, **settings: Any) -> "RegressionFit":
        """NUTS with the variances held fixed, so that `validate` compares it with `given`.

        >>> import bayesstrata as bs
        >>> groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
        >>> bs.RandomCoefficients(groups).sample_given([[600, 10], [10, 35]], 25, seed=1).names
        ['mu', 'beta']
        """
        from bayesstrata.regression import mcmc

        return mcmc.sample_given(self, self.given(Sigma, sigma), settings).checked()

    def to_state(self) -> dict[str, Any]:
        """Arrays and JSON values from which `from_state` rebuilds the model."""

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: prior.text() for name, prior in value.items()}
            return value.text() if isinstance(value, Prior) else value

        state = {field.name: plain(getattr(self, field.name)) for field in fields(self)}
        state |= {"fixed": list(self.fixed), "corr": float(self.corr), "centre": bool(self.centre)}
        return state | {"groups": self.groups.to_state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "RandomCoefficients":
        """The model that `to_state` described."""
        return cls(**{**state, "groups": Groups.from_state(state["groups"])})

    def equations(self) -> Section:
        """The model without its priors."""
        lines = [_ERRORS[self.residual], f"beta_i ~ Normal(mu, Sigma), Sigma {self.covariance}"]
        if not self.varying.all():
            lines += [f"The same in every group: {listed(self.groups.coefficients[~self.varying])}"]
        data = self.groups.sections()[0].text
        return Section("Random-coefficients regression", lines="\n".join(lines), text=data)

    def sections(self) -> list[Section]:
        return [self.equations(), *self.priors.sections()]

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_structure(self) -> None:
        if self.residual not in _ERRORS:
            raise unknown("residual", self.residual, _ERRORS)
        if self.covariance not in ("full", "diagonal"):
            raise unknown("covariance", self.covariance, ["full", "diagonal"])
        if self.residual == "known" and not self.groups.known:
            raise DataError("residual='known' needs Groups built with `se` or `covariance`.")
        if not self.varying.any():
            raise DataError("Every coefficient is in `fixed`. Let at least one vary by group.")

    def _by_coefficient(self, sd: Any) -> dict[str, Any]:
        names = self.groups.coefficients[self.varying].tolist()
        if hasattr(sd, "keys"):
            for name in set(sd.keys()) - set(names):
                raise unknown("varying coefficient", name, names)
            return dict(sd)
        if not np.ndim(sd):
            return dict.fromkeys(names, sd)
        if len(sd) != len(names):
            raise DataError(f"sd has {len(sd)} priors. Give one for each of {listed(names)}.")
        return dict(zip(names, sd, strict=True))


def _scale_prior(given: Any, name: str) -> ScalePrior:
    prior = as_scale_prior(given, name)
    if isinstance(prior, Jeffreys) or not prior.proper:
        raise DataError(
            f"The {prior} prior on {name} is improper, and the posterior could be too. "
            "Give a proper one, such as half-cauchy(scale) or uniform(0, upper)."
        )
    if isinstance(prior, Fixed) and math.isinf(prior.value):
        raise DataError(f"{name} cannot be infinite. Give a number or a prior.")
    if prior == Fixed(0) and name != "sigma_spread":
        remedy = "Give a positive value." if name == "sigma" else "List the coefficient in `fixed`."
        raise DataError(f"{name} cannot be fixed at 0. {remedy}")
    return prior.for_variances(np.empty(0))
