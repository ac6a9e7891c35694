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
_BETA = (
    "A flat prior here would give the direct estimate, and beta = 0 the plain hierarchical one. "
    "The heavy tails let the data choose between them."
)


def describe(fit: "StrataFit") -> Description:
    """The report's own chapters and sentences."""
    model, strata, finding = fit.model, fit.model.strata, _finding(fit)
    printed = fit.results()
    results: list[Section | str] = [Section(text=finding), printed.pop("headline"), "answers"]
    results += ["posterior", "forest", *printed.values()]
    data = Section("", model.to_frame(), "\n".join(strata.notes()), most_rows=MOST_REPORTED_ROWS)
    reasons = Section("Priors, and the reasons for them", text="\n".join(_priors(model)))
    chapters: dict[str, list[Section | str]] = {
        "Results": [*results, "weights"] if strata.has_average else results,
        "Data": [data],
        "Model and priors": [model.structure(_NOTATION), reasons, "tau"],
    }
    analysis = [
        f"We analysed {len(strata):,} strata with {model.citation}.",
        f"The quantity of interest was {model.meaning(fit.headline)}.",
        *model.assumptions,
    ]
    if covariates := [name for name in model.coefficients if name != "Intercept"]:
        analysis.append(f"The covariates were {', '.join(covariates)}.")
    what = "Weighted average of" if strata.has_average else "Population mean from"
    title, found = f"{what} {len(strata):,} strata", " ".join([finding, *fit.notes()])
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
    spread = row("tau")
    tau = number(spread["median"], spread["upper"] - spread["lower"])
    return (
        f"{said(fit, fit.headline)} The standard deviation between strata (tau) has posterior "
        f"median {tau}, and I2 {row('I2')['median']:.0f}%. The 95% prediction interval for the "
        f"true value in a new stratum is {_interval(row('theta_new'))[1]}. {said(fit, 'theta_s')}"
    )


def _priors(model: StrataModel) -> list[str]:
    """A paragraph for each prior."""
    tau, reasons = model.tau_prior, model.prior_reasons() | {"beta": _BETA}
    if not tau.proper:
        reasons["tau"] += " It is improper; the posterior is proper."
    elif not isinstance(tau, Fixed):
        low, high = map(number, tau.quantile([0.025, 0.975]))
        reasons["tau"] += f" It puts 95% of its probability between {low} and {high}."
    return [f"{name} ~ {prior}. {reasons[name]}" for name, prior in model.priors().items()]
