"""Saved regressions say what they said, whatever the defaults are now."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.priors import HalfNormal
from bayesstrata.regression import defaults, hierarchy
from tests.regression.designs import simulate

FORMAT_1 = Path(__file__).parents[1] / "saved" / "format_1"
# Recorded, with the files, by the version that wrote format 1. In these data w is constant within
# groups, and that version gave it random slopes, and each group of 4 rows its own variance.
RECORDED = json.loads((FORMAT_1 / "regression_expected.json").read_text())
NEW = pd.DataFrame({"g": [0, 1, "new"], "x": [1, 3, 3], "z": [1, 2, -1], "w": [0.5, 0, 1]})


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("kind", RECORDED)
def test_format_1_says_what_it_said(kind, saved_again, tmp_path):
    fit, recorded = bs.load(FORMAT_1 / f"regression_{kind}.nc"), RECORDED[kind]
    if saved_again:
        fit.save(tmp_path / "fit.nc")
        fit = bs.load(tmp_path / "fit.nc")
    assert str(fit) == recorded["printed"]
    assert str(fit.model) == recorded["model"]
    priors = [*fit.model.hierarchy.sd, fit.model.hierarchy.sigma]
    for prior, text in zip(priors, recorded["priors"], strict=True):
        assert prior.quantile(0.9) == pytest.approx(bs.priors.parse(text).quantile(0.9), rel=1e-10)
    for name, numbers in recorded["tables"].items():
        assert_allclose(fit.tables()[name].select_dtypes("number"), numbers, rtol=1e-9)
    assert_allclose(pd.DataFrame(fit.predict(NEW)).iloc[:, 0], recorded["predicted"], rtol=1e-9)


@pytest.mark.parametrize("rows", [4, 20])
def test_a_saved_fit_keeps_its_defaults_when_they_change(rows, tmp_path, monkeypatch):
    frame = simulate([rows] * 8, 1, 1.0).assign(w=lambda f: f.g % 3, year=lambda f: f.x0 + 2000)
    groups = bs.Groups.from_formula("y ~ year + I(year^2) + w", frame, "g")
    fit = bs.RandomCoefficients(groups).ml()
    fit.save(tmp_path / "fit.nc")
    said = str(fit), str(fit.model), fit.model.to_dict()
    assert fit.model.hierarchy.collinear
    assert fit.model.fixed_by_default == ("w",)

    monkeypatch.setattr(hierarchy, "DEFAULT_WIDTH", 9.0)
    monkeypatch.setattr(hierarchy, "DEFAULT_SPREAD", HalfNormal(3))
    monkeypatch.setattr(hierarchy, "COLLINEAR", 1.0)
    monkeypatch.setattr(defaults, "group_level", lambda groups: groups.coefficients == "year")
    loaded = bs.load(tmp_path / "fit.nc")
    assert (str(loaded), str(loaded.model), loaded.model.to_dict()) == said
    assert str(bs.RandomCoefficients(groups, fit.residual).hierarchy) != str(fit.model.hierarchy)
