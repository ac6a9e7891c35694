"""The report's sentences. Every figure in them is read from the fit."""

from typing import Any

import numpy as np

from bayesstrata import __version__
from bayesstrata.core.display import number
from bayesstrata.priors import Fixed, Flat, HalfCauchy
from bayesstrata.regression.regression_fit import RegressionFit
from bayesstrata.strata.models import NormalModel

_NORMAL = "Normal takes a mean and a variance, but a prior written normal(m, s) has sd s."
STRATA_NOTATION = (
    f"{_NORMAL} theta_i is stratum i's true value and w_i its weight. "
    "mu is the centre of the strata, and tau their spread about it."
)
REGRESSION_NOTATION = (
    f"{_NORMAL} beta_i holds the coefficients of group i. They vary about "
    "mu with covariance Sigma, reported as standard deviations (sd) and correlations (corr)."
)
REGRESSION_PRIORS = (
    "The defaults follow the data's units. The flat prior leaves mu to the data. Each half-t is "
    "wider than the spread that would by itself explain all the scatter, and has a heavy tail. "
    "LKJ(2) leans gently away from correlations of 1 and -1. The prior on sigma_spread expects the "
    "groups' residual sds to lie within a few times each other. Any other prior was chosen by the "
    "analyst."
)
_MODELS = {
    "Model 1": "the normal random-effects model (DerSimonian and Laird, 1986), in which the "
    "strata's true values are exchangeable and normal with a common standard deviation tau",
    "Model 2": "Model 2 of Brumback et al., in which a stratum's true value is normal with "
    "variance tau^2 over its weight",
    "Anchored": "a normal hierarchical model (Model 1 of Brumback et al.) extended to let the "
    "strata's true values depend on their weights and standard errors",
    "General model": "the general normal hierarchical model of Brumback et al.",
    "Proportions": "a binomial likelihood with normally distributed log odds",
    "Odds ratios": "the conditional (noncentral hypergeometric) likelihood with normally "
    "distributed log odds ratios",
}


def _interval(row: Any) -> tuple[str, str]:
    spread = (row["upper"] - row["lower"]) / 0.4  # one digit fewer than the tables
    centre = row["mean"] if row["sd"] < float("inf") else row["median"]
    return number(
        centre, spread
    ), f"{number(row['lower'], spread)} to {number(row['upper'], spread)}"


def _estimate(row: Any) -> str:
    centre, limits = _interval(row)
    kind = "mean" if row["sd"] < float("inf") else "median"
    return f"posterior {kind} {centre} (95% equal-tailed credible interval {limits})"


def finding(fit: Any) -> str:
    """The headline in a sentence, followed by what a reader needs beside it."""
    model = fit.model

    def row(name: str) -> Any:
        return fit.summary(name).iloc[0]

    def said(name: str) -> str:
        meaning = model.meaning(name)
        return f"{meaning[0].upper()}{meaning[1:]} ({name}) has {_estimate(row(name))}."

    if model.strata.has_average:
        direct, limits = _interval(fit.direct())
        direct = f"The direct estimate is {direct} (95% confidence interval {limits})."
        return " ".join([said("theta_s"), direct, said(model.centre)])
    spread = row("tau")
    tau = number(spread["median"], spread["upper"] - spread["lower"])
    return (
        f"{said(fit.headline)} The standard deviation between strata (tau) has posterior median "
        f"{tau}, and I2 {row('I2')['median']:.0f}%. The 95% prediction interval for the true value "
        f"in a new stratum is {_interval(row('theta_new'))[1]}. {said('theta_s')}"
    )


def _default_tau(model: Any) -> str:
    """What the default prior of a normal model is, and what it expects."""
    if isinstance(model.tau_prior, Fixed):
        return "The default, since every stratum is known to have the same value."
    if not model.strata.variance.any():
        return "The default. With no standard errors, it takes its scale from the estimates."
    why = (
        "Its tail is heavy, so that intervals allow for a wide spread even with few strata."
        if isinstance(model.tau_prior, HalfCauchy)
        else "It leans against pooling on purpose, since pooling too much biases an average."
    )
    return (
        "The default. Its median is twice a typical standard error, where a typical estimate is "
        f"pulled a fifth of the way to the mean. {why}"
    )


def strata_priors(model: Any) -> list[str]:
    """A paragraph for each prior."""
    priors, tau, chosen = model.priors(), model.tau_prior, "Chosen by the analyst."
    if isinstance(model, NormalModel):
        why_mu = "The data alone place the strata." if isinstance(model.mu, Flat) else chosen
        why_tau = _default_tau(model)
    else:
        why_mu = chosen if model.mu else "The default, which is wide on the log odds scale."
        why_tau = "The default. It allows odds that differ severalfold between strata."
    why_tau = why_tau if model.tau is None else chosen
    if not tau.proper:
        why_tau += " It is improper; the posterior is proper."
    elif not isinstance(tau, Fixed):
        low, high = map(number, tau.quantile([0.025, 0.975]))
        why_tau += f" It puts 95% of its probability between {low} and {high}."
    reasons = {
        "mu": why_mu,
        "tau": why_tau,
        "beta": "A flat prior here would give the direct estimate, and beta = 0 the plain "
        "hierarchical one. The heavy tails let the data choose between them.",
    }
    return [f"{name} ~ {prior}. {reasons[name]}" for name, prior in priors.items()]


def methods(fit: Any) -> str:
    """A paragraph to paste into a paper."""
    model = fit.model
    if isinstance(fit, RegressionFit):
        groups = model.groups
        residual = {
            "by_group": "a partially pooled residual variance for each group",
            "common": "a common residual variance",
            "known": "known sampling variances",
        }[model.residual]
        what = (
            f"We regressed {groups.design.response} on {', '.join(groups.coefficients)} in "
            f"{len(groups.n):,} groups ({groups.n.sum():,} rows), with normally distributed group "
            f"coefficients ({model.covariance} covariance matrix) and {residual}."
        )
        if fixed := groups.coefficients[~model.varying].tolist():
            what += f" Common to all groups: {', '.join(fixed)}."
        priors = fit.to_dict().get("priors", {"the variances": "fixed"})
        result = "We report posterior means and 95% equal-tailed credible intervals."
    else:
        what = (
            f"We analysed {len(model.strata):,} strata with {_MODELS[model.name].rstrip('.')}. "
            f"The quantity of interest was {model.meaning(fit.headline)}."
        )
        if isinstance(model, NormalModel) and not np.isfinite(model.strata.df).any():
            what += " The standard errors were taken as known."
        covariates = [name for name in model.coefficients if name != "Intercept"]
        what += f" The covariates were {', '.join(covariates)}." if covariates else ""
        priors, result = model.priors(), " ".join([finding(fit), *fit.notes()])
    listing = "; ".join(f"{name}, {prior}" for name, prior in priors.items())
    return f"{what} The priors were: {listing}. {_computation(fit)} {result}"


def _computation(fit: Any) -> str:
    if fit.mcmc is None:
        return f"The posterior was computed by numerical integration in bayesstrata {__version__}."
    run, checks = fit.mcmc["posterior"].attrs, fit.diagnostics
    verdict = {
        True: "The draws agreed with the closed form within Monte Carlo error.",
        False: "The draws FAILED validation against the closed form.",
        None: "No closed form exists against which to validate the draws.",
    }[fit.validation.passed]
    return (
        f"We drew {checks.chains} chains of {checks.draws:,} draws after {run['tune']:,} of "
        f"warm-up with the No-U-Turn sampler (bayesstrata {__version__}, PyMC "
        f"{run['modeling_interface_version']}, nutpie {run['inference_library_version']}; seed "
        f"{fit.seed}). There were {checks.divergences:,} divergences, R-hat was at most "
        f"{checks.r_hat:.3f}, and effective sample sizes were at least "
        f"{min(checks.ess_bulk, checks.ess_tail):,.0f}. {verdict}"
    )
