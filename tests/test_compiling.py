"""Compiled code is found by name, so two models may share a name only if they share the code."""

from unittest.mock import Mock

import numpy as np
import nutpie
import pymc as pm
import pytest

import bayesstrata as bs
from bayesstrata.mcmc.compiling import identify


def flat(name, _, **options):
    return pm.Flat(name, **options)


def name(data=(1.0, 2.0), power=2, prior=pm.HalfNormal, swap=False, keep="both", **transform):
    with pm.Model(coords={"row": range(len(data))}) as graph:
        a, b = pm.Flat("a"), prior("b", 1.0, **transform)
        a, b = (b, a) if swap else (a, b)
        both = pm.Deterministic("both", a - b)
        pm.Potential("fit", -((pm.Data("y", np.array(data)) - a) ** power).sum())
        if keep == "as a potential":
            pm.Potential("more", both)
    return identify(graph, [] if keep == "as a potential" else [keep])[0]


def test_other_data_use_the_same_code():
    assert name() == name(data=(5.0, 6.0, 7.0))


def test_any_change_to_the_density_or_to_what_is_recorded_changes_the_name():
    changes = [
        {},
        {"power": 4},
        {"prior": pm.HalfCauchy},
        {"swap": True},
        {"keep": "a"},
        {"keep": "b"},
        {"keep": "as a potential"},
        {"default_transform": None},
        {"prior": flat},
        {"prior": flat, "default_transform": pm.distributions.transforms.log},
    ]
    assert len({name(**change) for change in changes}) == len(changes)


def regression():
    groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    return bs.RandomCoefficients(groups)


def strata():
    return bs.Anchored(bs.Strata([3, 5, 9, 4], [1, 1, 2, 1], [1, 2, 3, 4]))


def proportions():
    return bs.Proportions([4, 3, 12, 9], [15, 20, 40, 25], tau="half-normal(1)")


NEWER = "nutpie.__version__", "0.99.0"
OTHER_FIELDS = "bayesstrata.mcmc.compiling.CompiledPyMCModel", lambda: None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "form", "change"),
    [
        (strata, {}, NEWER),
        (strata, {"form": "noncentred", "target_accept": 0.95}, OTHER_FIELDS),
        (proportions, {}, NEWER),
        (regression, {}, NEWER),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesstrata.FitWarning")
def test_another_nutpie_gives_the_same_posterior_by_its_own_route(model, form, change, monkeypatch):
    ours = model().sample(seed=1, **form)
    monkeypatch.setattr(*change)
    monkeypatch.setattr(
        nutpie, "compile_pymc_model", public := Mock(wraps=nutpie.compile_pymc_model)
    )
    with pytest.warns(UserWarning, match="fits are slower"):
        theirs = model().sample(seed=2, **form)
    assert public.call_count == 1
    assert theirs.validation.passed is ours.validation.passed is not False
    assert theirs.idata["posterior"].sizes == ours.idata["posterior"].sizes
    one, other = ours.summary(), theirs.summary()
    error = np.hypot(one["mcse_mean"], other["mcse_mean"])
    finite = np.isfinite(error)
    assert finite.sum() > 4
    assert (error < 0.1 * one["sd"])[finite].all()
    assert ((one["mean"] - other["mean"]).abs() < 4.5 * error)[finite].all()
