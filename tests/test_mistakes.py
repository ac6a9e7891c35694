"""A plausible mistake in any argument gets a DataError, never one of Python's or NumPy's own."""

import inspect

import pytest

import bayesstrata as bs

PLANS, SLEEP = bs.datasets.medicaid(), bs.datasets.sleepstudy()
STRATA = bs.Strata.from_frame(PLANS, "mean", "se", "size")
MODEL, OTHER = (kind(STRATA, "half-normal(3)", "normal(15, 9)") for kind in (bs.Model1, bs.Model2))
FIT = MODEL.exact()
GROUPS = bs.Groups.from_frame(SLEEP, "Reaction", ["Days"], "Subject")
REGRESSION = bs.RandomCoefficients(GROUPS)
ML = REGRESSION.ml()
ARM = {"events": [1, 2, 3], "trials": [9, 9, 9]}
ARMS = ARM | {"control_events": [3, 2, 4], "control_trials": [9, 9, 9]}
ROWS = {"response": "Reaction", "predictors": ["Days"], "group": "Subject"}
OF_STRATA = [bs.Model1, bs.Model2, bs.Anchored, bs.GeneralModel, bs.fit, bs.estimate]
OF_STRATA += [bs.homogeneity, bs.compare_estimators, bs.optimal_weights]
OF_MODELS = [bs.sensitivity, bs.power_scaling, bs.tau_trace, bs.implied, bs.leave_one_out]
METHODS = [FIT.summary, FIT.average, FIT.total, FIT.ranks, FIT.predict, FIT.direct, FIT.validate]
METHODS += [MODEL.exact, MODEL.sample, bs.Proportions(**ARM).sample, REGRESSION.sample]
METHODS += [bs.compare_models(MODEL, OTHER).summary, FIT.average().summary, FIT.draw]
# Each call, with arguments that are right.
CALLS = [
    *((call, {"strata": STRATA}) for call in OF_STRATA),
    *((call, {"model": MODEL}) for call in OF_MODELS),
    *((call, {}) for call in METHODS),
    (bs.Strata, {"estimate": [1, 2, 3], "se": [1, 1, 1]}),
    (bs.Strata, {"estimate": [1, 2, 3], "lower": [0, 1, 2], "upper": [2, 3, 4]}),
    (bs.Strata.from_frame, {"frame": PLANS, "estimate": "mean", "se": "se"}),
    (bs.Strata.from_units, {"rows": SLEEP, "response": "Reaction", "label": "Subject"}),
    (bs.Proportions, ARM),
    (bs.Proportions.from_frame, {"frame": PLANS, "events": "size", "trials": "size"}),
    (bs.OddsRatios, ARMS),
    (bs.Rates, {"events": [1, 0, 4], "exposure": [10, 20.5, 30]}),
    (bs.log_odds_ratios, ARMS),
    (bs.simulate, {"strata": STRATA, "truth": PLANS["mean"], "estimators": ["direct"]}),
    (bs.sweep, {"model": MODEL, "above": 15, "scales": [1, 2]}),
    (bs.bounds, {"model": MODEL, "above": 15}),
    (bs.predictive, {"fit": FIT, "draws": 200}),
    (bs.calibrate, {"model": MODEL, "simulations": 20}),
    (bs.Groups.from_frame, {"frame": SLEEP, **ROWS}),
    (bs.Groups.from_formula, {"formula": "Reaction ~ Days", "frame": SLEEP, "group": "Subject"}),
    (bs.RandomCoefficients, {"groups": GROUPS}),
    (bs.select, {"guide": ML}),
    (bs.tradeoff, {"guide": ML, "folds": 2}),
    (bs.read_table, {"source": "plans.csv"}),
    (bs.write_tables, {"tables": PLANS, "path": "out.csv"}),
    (bs.load, {"path": "fit.nc"}),
    (bs.priors.Normal, {"mean": 0, "sd": 1}),
    (MODEL.given, {"tau": 1}),
    (FIT.contrast, {"first": "1", "second": "2"}),
    (FIT.probability, {"name": "mu", "above": 1}),
    (FIT.average().probability, {"above": 1}),
    (FIT.save, {"path": "fit.nc"}),
    (FIT.report, {"path": "fit.html"}),
    (FIT.plot, {"kind": "forest"}),
]
SMALL = ["0.5", [1, 2], 95, None]
LARGE = [PLANS, STRATA, MODEL, FIT]


class ReachedTheSamplerError(Exception):
    pass


def mistakes(call):
    for position, (name, parameter) in enumerate(inspect.signature(call).parameters.items()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield {"drawz": 500}
        elif not name.startswith("_") and name != "executor":
            yield from ({name: value} for value in SMALL + ([] if position else LARGE))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesstrata.FitWarning")
@pytest.mark.parametrize(("call", "right"), CALLS, ids=[call.__qualname__ for call, _ in CALLS])
def test_a_mistake_is_refused_in_words_or_does_no_harm(call, right, tmp_path, monkeypatch):
    def sample(*_, **__):
        raise ReachedTheSamplerError

    monkeypatch.setattr("bayesstrata.mcmc.sampling.sample", sample)
    monkeypatch.chdir(tmp_path)
    PLANS.to_csv("plans.csv")
    raw, refused = [], 0
    for mistake in mistakes(call):
        try:
            call(**right | mistake)
        except bs.DataError:
            refused += 1
        except ReachedTheSamplerError:
            pass
        except Exception as error:
            raw.append(f"{mistake!s:.40}: {error!r:.100}")
    assert not raw, "\n".join(raw)
    assert refused
