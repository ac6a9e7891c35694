"""The longer simulation-based calibration. A right model fails on at most 1% of seeds."""

from dataclasses import replace

import bayesstrata as bs
from bayesstrata.priors import HalfNormal, Normal

SHORT_RUNS = {"method": "mcmc", "chains": 2, "draws": 500}


def calibrations():
    """Each design's name, its calibration, and whether that should pass."""
    plans = bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size", label="plan")
    trials = bs.Strata.from_frame(bs.datasets.bcg(), "log_odds_ratio", "se", covariates="latitude")
    sleep = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    for model in (bs.Anchored(plans), bs.Model2(plans)):
        yield "Medicaid", bs.calibrate(model, 2000, seed=1), True
    model = bs.Model1(trials, mu=Normal(0, [2, 0.1]))
    yield "BCG with latitude", bs.calibrate(model, 2000, seed=1), True
    yield "Medicaid", bs.calibrate(bs.Anchored(plans), 200, seed=1, **SHORT_RUNS), True
    yield "Sleep study", bs.calibrate(bs.RandomCoefficients(sleep), 100, seed=1, **SHORT_RUNS), True
    y, n = [0, 3, 12, 7, 5], [15, 20, 40, 35, 11]
    tables = bs.OddsRatios(y, n, [3, 5, 14, 9, 4], n)
    for model in bs.Proportions(y, n, [1, 3, 6, 2, 1]), bs.Rates(y, n), tables:
        yield "Five small strata", bs.calibrate(model, 500, seed=1), True
    model = bs.BetaBinomial(y, n, tau=HalfNormal(0.5))
    yield "Five small strata", bs.calibrate(model, 200, seed=1), True
    yield "Medicaid, Student-t(4)", bs.calibrate(bs.Model1(plans, nu=4), 100, seed=1), True
    model = bs.Model1(plans, HalfNormal(1))
    wrong = bs.calibrate(model, 1000, truth=replace(model, tau=HalfNormal(1.5)), seed=1)
    yield "Medicaid, tau 1.5 times too narrow", wrong, False


def table():
    yield [
        "Design",
        "Model",
        "Simulations",
        "95% coverage",
        "Smallest p",
        "Fits failing their checks (2 chains of 500)",
        "Result",
    ]
    for design, result, should_pass in calibrations():
        coverage = result.table["coverage_95"]
        outcome = "passed" if result.passed else "failed"
        yield [
            design,
            result.title,
            f"{len(result.ranks):,}",
            f"{coverage.min():.3f} to {coverage.max():.3f}",
            f"{result.table[['p_bias', 'p_width']].min(axis=None):.2g}",
            result.flagged,
            f"{outcome}, as it should" if result.passed == should_pass else f"**{outcome}**",
        ]
