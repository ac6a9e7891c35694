"""Compiled code is found by name, so two models may share a name only if they share the code."""

import numpy as np
import pymc as pm

from bayesstrata.compiling import identify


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
