"""A Student-t layer, against a grid over mu and tau and the t as a mixture of normals."""

import json

import numpy as np
import pytest
from scipy import special, stats

import bayesstrata as bs
from bayesstrata.cli import main

pytestmark = pytest.mark.filterwarnings("error::bayesstrata.FitWarning")
SCHOOLS = bs.datasets.eight_schools()
Y, SE = SCHOOLS["estimate"].to_numpy(float), SCHOOLS["se"].to_numpy(float)


def schools(first=28):
    return bs.Strata(np.append(first, Y[1:]), SE, label=SCHOOLS["school"])


def grid(y, nu):
    """The means and sds of mu, tau and the first theta, under flat priors."""
    mu, log_tau = np.sinh(np.linspace(-5, 5, 161)) * 10 + 8, np.linspace(-8, 7.5, 125)
    precision = np.exp(np.linspace(-18, 3.5, 72))
    mixing = stats.gamma.pdf(precision, nu / 2, scale=2 / nu) * precision
    m, t = mu[:, None, None], np.exp(log_tau)[:, None]
    mass = np.outer(np.hypot(10, mu - 8), np.exp(log_tau))
    for i in range(1, len(y)):
        mass *= stats.norm.pdf(y[i], m, np.sqrt(SE[i] ** 2 + t**2 / precision)) @ mixing
    total = SE[0] ** 2 + t**2 / precision
    mass = mass[..., None] * stats.norm.pdf(y[0], m, np.sqrt(total)) * mixing
    mass, pooled = mass / mass.sum(), SE[0] ** 2 / total
    rows = []
    for value, within in (m, 0), (t, 0), (y[0] + pooled * (m - y[0]), SE[0] ** 2 * (1 - pooled)):
        mean = (mass * value).sum()
        rows.append([mean, (mass * ((value - mean) ** 2 + within)).sum() ** 0.5])
    return np.array(rows)


@pytest.mark.parametrize("first", [28, 120])
def test_eight_schools_against_a_grid(first):
    model = bs.Model1(schools(first), "flat", nu=4)
    found = model.exact().summary(["mu", "tau", "theta[A]"])[["mean", "sd"]].to_numpy()
    expected = grid(model.strata.estimate, 4)
    assert (abs(found - expected) < 1e-3 * expected[:, 1:]).all()


@pytest.mark.slow
@pytest.mark.mcmc
@pytest.mark.parametrize(("first", "nu"), [(28, 4), (120, 4), (70, 1)])
def test_the_sampler_against_the_grid(first, nu):
    model = bs.Model1(schools(first), "flat", nu=nu)
    fit = model.sample(seed=1)
    found = fit.summary(["mu", "tau", "theta[A]"])
    assert (
        abs(found["mean"] - grid(model.strata.estimate, nu)[:, 0]) < 4 * found["mcse_mean"]
    ).all()
    assert fit.diagnostics.divergences == 0
    assert fit.validate().passed
    assert not fit.validate(against=bs.Model1(model.strata, 60, nu=nu)).passed


def test_an_outlier_is_named_and_clean_schools_are_not():
    clean, planted = (bs.Model1(schools(first), nu=4).exact() for first in (28, -150))
    assert clean.outliers().empty
    assert "No stratum is treated as outlying." in clean.notes()
    mu, tau, theta = planted.summary(["mu", "tau", "theta[A]"])["median"]
    assert planted.outliers()["distance"].to_dict() == {"A": pytest.approx((theta - mu) / tau)}
    assert "Treated as outlying: 'A'" in " ".join(planted.notes())
    with pytest.raises(bs.DataError, match="Give nu"):
        bs.Model1(schools()).exact().outliers()


@pytest.mark.slow
def test_the_rule_is_quiet_in_a_normal_population():
    data = np.random.default_rng(0).normal(0, np.hypot(30, SE), (100, 8))
    alarms = sum(len(bs.Model1(bs.Strata(y, SE), nu=4).exact().outliers()) > 0 for y in data)
    assert alarms <= stats.binom.ppf(0.99, 100, 0.05)


@pytest.mark.parametrize("nu", [1, 4, 30])
def test_the_limit_tends_to_bonferronis_in_units_of_the_fitted_scale(nu):
    z = special.ndtri(np.arange(0.5, 4000) / 4000)
    scale = stats.t.fit(z, fdf=nu, floc=0)[2]
    limit = bs.Model1(schools(), nu=nu).layer.outlying_distance(100_000, 1)
    assert limit == pytest.approx(stats.norm.isf(0.025 / 100_000) / scale, rel=2e-3)


def test_I2_uses_the_variance_of_the_t():
    found = bs.Model1(schools(), 5, nu=4).exact().summary("I2")["median"].item()
    assert found == pytest.approx(bs.Model1(schools(), 5 * 2**0.5).I2(np.array(5 * 2**0.5)))


def test_a_new_stratum_has_the_ts_tails_and_moments():
    def new(nu):
        fit = bs.Model1(schools(), 5, bs.priors.Normal(0, 1e-3), nu=nu).exact()
        return fit, fit.summary("theta_new").iloc[0]

    assert new(4)[1][["sd", "upper"]].tolist() == pytest.approx([5 * 2**0.5, 13.882], rel=1e-3)
    assert new(2)[1]["sd"] == np.inf
    fit, cauchy = new(1)
    assert np.isnan(cauchy["mean"])
    assert "I2" not in fit.summary().index
    with pytest.raises(bs.DataError, match="no I2"):
        fit.summary("I2")


def test_moments_that_rest_on_one_heavy_tail_do_not_exist():
    strata = bs.Strata(Y, SE, covariates={"is_first": np.arange(8) == 0})
    limits = bs.Model1(strata, "half-normal(5)", nu=2).row_limits("mu", np.inf)
    assert limits.tolist() == [np.inf, 2]
    rates = bs.Rates([3, 5, 9], [1, 2, 3], tau="half-normal(0.1)", nu=30)
    assert rates.row_limits("theta_new", np.inf) == 0


def test_what_cannot_have_heavy_tails_is_refused():
    for message, make in {
        "census strata: '1'": lambda: bs.Model1(bs.Strata([1, 2, 3], [0, 1, 1], census=[1]), nu=4),
        "independent": lambda: bs.Model1(bs.Strata([1, 2], covariance=[[2, 1], [1, 2]]), nu=4),
        "full T": lambda: bs.GeneralModel(schools(), T=np.eye(8) + 1, nu=4),
        "clusters": lambda: bs.Model1(bs.Strata(Y, SE, cluster=[1, 1, 2, 2, 3, 3, 4, 4]), nu=4),
        "1 or more": lambda: bs.Proportions([1, 2], [5, 5], nu=0),
        "one number": lambda: bs.Model1(schools(), nu="four"),
        "normal population": lambda: bs.estimate(s := schools(), "reml", model=bs.Model1(s, nu=4)),
        "no closed form": lambda: bs.Model1(schools(), nu=4).given(2),
    }.items():
        with pytest.raises(bs.DataError, match=message):
            make()


@pytest.mark.slow
def test_the_command_line(tmp_path, capsys):
    SCHOOLS.assign(estimate=[-150, *Y[1:]]).to_csv(path := tmp_path / "s.csv", index=False)
    assert (
        main(["fit", str(path), "--label", "school", "--nu", "4", "--method", "exact", "--json"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert list(found["outliers"]) == ["A"]
    assert "Student-t(4)" in found["model"]["equations"][2]


def test_its_usual_rivals_include_the_normal_population():
    table = bs.compare_models(bs.Model1(schools(128), nu=4)).table
    assert table.index.tolist() == ["Model 1, Student-t(4)", "tau = 0", "Normal population"]
    normal = bs.Model1(schools(128)).exact().log_marginal_likelihood
    assert table.loc["Normal population", "log_marginal_likelihood"] == pytest.approx(normal)
    assert table["probability"].idxmax() == "Model 1, Student-t(4)"


def test_its_row_among_the_estimators_says_what_it_is():
    model = bs.Model1(strata := schools(), nu=4)
    assert "Model 1, Student-t(4)" in bs.compare_estimators(strata, ["reml_1", model]).table.index


def test_sensitivity_takes_the_other_models_when_asked():
    model = bs.Model1(bs.Strata(Y[:3], SE[:3], [1, 2, 5]), nu=4)
    found = bs.sensitivity(model, {"wide": "half-normal(20)"}, all_models=True).priors["model"]
    assert set(found) == {f"{name}, Student-t(4)" for name in ("Model 1", "Model 2", "Anchored")}
