"""What the report says of a strata fit. Every figure is read from the fit."""

from typing import TYPE_CHECKING, Any

from bayesstrata.core.display import Section, number
from bayesstrata.priors import Fixed
from bayesstrata.protocol import MOST_REPORTED_ROWS, NOTATION, Description
from bayesstrata.strata.strata_model import StrataModel

if TYPE_CHECKING:
    from bayesstrata.strata.strata_fit import StrataFit
    from bayesstrata.strata.thetas.theta_fit import ThetaFit

_NOTATION = (
    f"{NOTATION} theta_i is stratum i's true value and w_i its weight. "
    "mu is the centre of the strata, and tau their spread about it."
)
_CLUSTERS = (
    " With clusters that is the spread within one, alpha_j is how far cluster j lies from the "
    "centre, and tau_cluster is the spread of the alphas."
)
_NESTED = (
    "A further level gave each cluster its own normal effect, with standard deviation tau_cluster, "
    "so that tau measured the spread within clusters."
)
_BETA = (
    "A flat prior here would give the direct estimate, and beta = 0 the plain hierarchical one. "
    "The heavy tails let the data choose between them."
)


def describe(fit: "StrataFit") -> Description:
    """The report's own chapters and sentences."""
    model, strata, finding = fit.model, fit.model.strata, _finding(fit)
    printed = fit.results()
    results: list[Section | str] = [Section(text=finding), printed.pop("headline"), "answers"]
    results += ["posterior", "forest", "clusters", *printed.values()]
    data = Section("", model.to_frame(), "\n".join(strata.notes()), most_rows=MOST_REPORTED_ROWS)
    reasons = Section("Priors, and the reasons for them", text="\n".join(_priors(model)))
    notation = _NOTATION + (_CLUSTERS if strata.clusters else "")
    chapters: dict[str, list[Section | str]] = {
        "Results": [*results, "weights"] if strata.has_average else results,
        "Data": [data],
        "Model and priors": [model.structure(notation), reasons, "tau", "tau_cluster"],
    }
    analysis = [
        f"We analysed {strata.counted} with {model.citation}{model.layer.exception}.",
        *([_NESTED] if strata.clusters else []),
        f"The quantity of interest was {model.meaning(fit.headline)}.",
        *model.assumptions,
    ]
    if covariates := [name for name in model.coefficients if name != "Intercept"]:
        analysis.append(f"The covariates were {', '.join(covariates)}.")
    what = "Weighted average of" if strata.has_average else "Population mean from"
    title, found = f"{what} {strata.counted}", " ".join([finding, *fit.notes()])
    return Description(title, chapters, " ".join(analysis), model.priors(), found)


def _interval(row: Any) -> tuple[str, str]:
    spread = (row["upper"] - row["lower"]) / 0.4  # one digit fewer than the tables
    centre = row["mean"] if row["sd"] < float("inf") else row["median"]
    lower, upper = (number(row[end], spread) for end in ("lower", "upper"))
    return number(centre, spread), f"{lower} to {upper}"


def _estimate(row: Any) -> str:
    centre, limits = _interval(row)
    kind = "mean" if row["sd"] < float("inf") else "median"
    return f"posterior {kind} {centre} (95% equal-tailed credible interval {limits})"


def said(fit: "ThetaFit", name: str) -> str:
    """One quantity's posterior in a sentence."""
    meaning, row = fit.model.meaning(name), fit.summary(name).iloc[0]
    return f"{meaning[0].upper()}{meaning[1:]} ({name}) has {_estimate(row)}."


def said_direct(fit: "ThetaFit") -> str:
    """The direct estimate in a sentence."""
    direct, limits = _interval(fit.direct())
    return f"The direct estimate is {direct} (95% confidence interval {limits})."


def _finding(fit: "StrataFit") -> str:
    """The headline in a sentence, followed by what a reader needs beside it."""
    model = fit.model

    def row(name: str) -> Any:
        return fit.summary(name).iloc[0]

    if model.strata.has_average:
        return " ".join([said(fit, "theta_s"), said_direct(fit), said(fit, model.centre)])

    def median(name: str) -> str:
        return number(row(name)["median"], row(name)["upper"] - row(name)["lower"])

    spread, new = f"between strata (tau) has posterior median {median('tau')}", "a new stratum"
    if model.strata.clusters:
        spread = (
            f"within clusters (tau) has posterior median {median('tau')}, that between them "
            f"(tau_cluster) {median('tau_cluster')}"
        )
        new += " of a new cluster"
    I2 = f", and I2 {row('I2')['median']:.0f}%" if "I2" in fit.names else ""
    return (
        f"{said(fit, fit.headline)} The {model.layer.spread} {spread}{I2}. The 95% prediction "
        f"interval for the true value in {new} is {_interval(row('theta_new'))[1]}. "
        f"{said(fit, 'theta_s')}"
    )


def _priors(model: StrataModel) -> list[str]:
    """A paragraph for each prior."""
    reasons = model.prior_reasons() | {"beta": _BETA}
    for name, tau in model.spreads.items():
        if not tau.proper:
            reasons[name] += " It is improper; the posterior is proper."
        elif not isinstance(tau, Fixed):
            low, high = map(number, tau.quantile([0.025, 0.975]))
            reasons[name] += f" It puts 95% of its probability between {low} and {high}."
    return [f"{name} ~ {prior}. {reasons[name]}" for name, prior in model.priors().items()]
