"""Results cross between processes, and into a notebook's cache, by pickle."""

import pickle
from functools import cache

import pandas as pd
import pytest

import bayesstrata as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayesstrata.FitWarning")
SHORT = {"draws": 200, "seed": 1}
NEW_ROWS = pd.DataFrame({"Subject": ["308", "309"], "Days": [10, 10]})


def strata():
    return bs.Strata.from_frame(bs.datasets.medicaid(), "mean", "se", "size", label="plan")


def regression(formula="Reaction ~ Days"):
    groups = bs.Groups.from_formula(formula, bs.datasets.sleepstudy(), group="Subject")
    return bs.RandomCoefficients(groups)


def proportions():
    return bs.Proportions([0, 3, 12], [15, 20, 40], [200, 300, 500], label=["1", "2", "4"])


SUBJECTS = {
    "strata": strata,
    "model": lambda: bs.Anchored(strata(), tau="half-normal(5)"),
    "exact": lambda: bs.Anchored(strata()).exact(),
    "sampled": lambda: bs.Anchored(strata()).sample(**SHORT),
    "counts": lambda: proportions().sample(**SHORT),
    "odds ratios": lambda: bs.OddsRatios([3, 5, 1], [20, 30, 25], [6, 9, 2], [20, 30, 25]),
    "ml": lambda: regression("Reaction ~ center(Days) + I(Days**2)").ml(),
    "regression": lambda: regression().sample(**SHORT),
}
OF_ANY_FIT = {
    "model": lambda fit: fit.model,
    "diagnostics": lambda fit: fit.diagnostics,
    "validation": lambda fit: fit.validate(),
    "predictive": lambda fit: bs.predictive(fit, seed=1),
    "sensitivity": bs.sensitivity,
    "power scaling": bs.power_scaling,
}
OF_STRATA = OF_ANY_FIT | {
    "average": lambda fit: fit.average(strata=["1", "2"]),
    "estimated average": lambda fit: fit.average(estimated=True),
    "total": lambda fit: fit.total(),
    "contrast": lambda fit: fit.contrast("1", "2"),
    "prediction": lambda fit: fit.predict(),
}
QUESTIONS = {
    "strata": {
        "estimate": lambda strata: bs.estimate(strata, "reml"),
        "estimators": bs.compare_estimators,
        "homogeneity": bs.homogeneity,
        "comparison": bs.compare_models,
        "simulation": lambda strata: bs.simulate(strata, strata.estimate, replicates=50, seed=1),
    },
    "model": {
        "given": lambda model: model.given(tau=2),
        "sweep": lambda model: bs.sweep(model, above=15),
        "bounds": lambda model: bs.bounds(model, above=15),
        "trace": bs.tau_trace,
        "implied": bs.implied,
        "leave one out": bs.leave_one_out,
        "calibration": lambda model: bs.calibrate(model, 50, seed=1),
    },
    "exact": OF_STRATA,
    "sampled": OF_STRATA,
    "counts": OF_STRATA,
    "odds ratios": {},
    "ml": {
        "given": lambda fit: regression().given(Sigma=[[600, 10], [10, 35]], sigma=25),
        "selection": lambda fit: bs.select(fit, "M1"),
        "tradeoff": lambda fit: bs.tradeoff(regression().ml(), folds=2, seed=1),
        "study": lambda _: bs.pooling_study(["mu=1"], datasets=1, groups=6, predictors=2, seed=1),
    },
    "regression": OF_ANY_FIT
    | {
        "average": lambda fit: fit.average("Days"),
        "prediction": lambda fit: fit.predict(NEW_ROWS),
    },
}
COMPILED = [pytest.mark.mcmc, pytest.mark.slow]
MARKS = {"sampled": COMPILED, "counts": COMPILED, "regression": COMPILED, "ml": pytest.mark.slow}


@cache
def subject(name):
    return SUBJECTS[name]()


def readings(result):
    """Whatever a user can read from a result, with tables at full precision."""
    found = {"text": str(result)}
    if hasattr(result, "tables"):
        found |= {name: table.to_csv() for name, table in result.tables().items()}
    if hasattr(result, "between"):
        found["chance"] = str(result.probability(above=result.summary()["median"].iloc[0] * 1.01))
    return found


@pytest.mark.parametrize(
    ("name", "question"),
    [
        pytest.param(name, question, marks=MARKS.get(name, ()))
        for name, questions in QUESTIONS.items()
        for question in [*questions, "itself"]
    ],
)
def test_a_result_says_the_same_after_pickling(name, question):
    ask = QUESTIONS[name].get(question, lambda itself: itself)
    result = ask(subject(name))
    expected = readings(result)  # reading fills a result's caches, which must pickle too
    assert readings(pickle.loads(pickle.dumps(result))) == expected
    assert readings(ask(pickle.loads(pickle.dumps(subject(name))))) == expected
