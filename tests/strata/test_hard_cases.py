"""Inputs that break a plain quadrature.

The answers are the mean, sd and 95% limits of theta_s, from 60-digit mpmath integrands on
Gauss-Legendre panels (Anchored: from dense float64 matrices, to the digits shown).
"""

import numpy as np
import pytest
from scipy.integrate import quad

import bayesstrata as bs
from bayesstrata.priors import Gamma, HalfCauchy, HalfNormal, InverseGamma, Uniform
from tests.strata.dense import SE, SIZE, Y, medicaid

W = SIZE / SIZE.sum()
MED, MED2, MED3 = medicaid(), medicaid([0, 1]), medicaid([0, 1, 4])
BASELINE = np.array([15.87489838, 0.53549772, 14.82781803, 16.92676655])
BIMODAL = bs.Strata([0] * 6 + [6.5], [0.01] * 6 + [1], [1] * 6 + [14])


def plus(count, y):
    return bs.Strata([*Y, *[y] * count], [*SE, *[1] * count], [*W, *[1e-12] * count])


def with_census(y, se, w=(5, 3, 2)):
    return bs.Strata(y, se, w, census=np.equal(se, 0))


TINY_ERRORS = bs.Strata(
    [5, 5 + 1e-8, 5 - 1e-8, 5 + 2e-8, 5, 4, 6.5], [1e-8] * 5 + [1, 1], [1] * 5 + [5, 5]
)
MANY = bs.Strata(np.repeat([2, -2], 50_000), np.ones(100_000), np.repeat([3, 1], 50_000))
M1, M2 = bs.Model1, bs.Model2
# fmt: off
CASES = {
    "baseline": (M1, MED, None, BASELINE, 3.0668266),
    "model 2": (M2, MED, None, [15.83018313, 0.52771246, 14.80400654, 16.87197645], None),
    "two strata": (M1, MED2, None, [17.08932267, 0.80367525, 15.53508410, 18.69293489], None),
    "three strata": (M1, MED3, None, [16.31105937, 0.55689043, 15.21880975, 17.40372160], None),
    "far origin": (M1, bs.Strata(Y + 1e9, SE, W), None,
                   BASELINE + np.array([1e9, 0, 1e9, 1e9]), None),
    "tiny units": (M1, bs.Strata(Y * 1e-12, SE * 1e-12, W), None, BASELINE * 1e-12, None),
    "huge units": (M1, bs.Strata(Y * 1e12, SE * 1e12, W), None, BASELINE * 1e12, None),
    "tiny errors": (M1, TINY_ERRORS, None,
                    [5 + 4.000002e-9, 5.4682636e-8, 5 - 3.596492e-8, 5 + 4.396492e-8], None),
    "weightless row": (M1, plus(1, 1000), None, [16.04878785, 0.54058353], 382.79338),
    "weightless row, model 2": (M2, plus(1, 1000), None, [15.77254200, 0.52383249], None),
    "weightless rows": (M1, plus(20, 15), None, [15.63435188, 0.47233012], None),
    "weightless rows, model 2": (M2, plus(20, 15), None, [12.17564828, 0.25912744], 2.9361156e-6),
    "equal estimates": (M1, bs.Strata([7, 7, 7], [1, 2, 3], [5, 3, 2]), None,
                        [7, 0.92532585, 5.18537185, 8.81462815], None),
    "one census": (M1, with_census([10, 12, 15], [0, 1, 2]), None,
                   [11.21553925, 0.50703341, 10.23946337, 12.22341497], None),
    "one census, model 2": (M2, with_census([10, 12, 15], [0, 1, 2]), None,
                            [11.22520246, 0.51204747], None),
    "two censuses": (M1, with_census([10, 11, 15], [0, 0, 2]), None,
                     [10.85059716, 0.35572719], None),
    "equal censuses": (M1, with_census([10, 10, 15], [0, 0, 2]), None,
                       [10.43022459, 0.38598358, 9.90784177, 11.29140521], None),
    "narrow peak": (M1, MANY, None,
                    [0.7500017857, 0.0036228419, 0.7429010333, 0.7571023126], 1.7320745),
    "bimodal": (M1, BIMODAL, None, [1.609915681, 1.8929799, -0.01449553, 4.88763526], None),
    "heavy tail": (M1, MED2, HalfCauchy(1),
                   [16.98664475, 0.74683265, 15.55396253, 18.49563399], 1.0449072),
    "slow tail": (M1, MED3, HalfCauchy(1), [16.31178372, 0.53567476], None),
    "huge spread": (M1, bs.Strata([0, 1e6, 3e6], [1, 2, 3], [5, 3, 2]), None,
                    [899999.99999834, 0.98488578], 1353734.0),
    "mass at a bound": (M1, MED, Uniform(0, 0.5),
                        [13.84809078, 0.38313748, 13.09750009, 14.59932026], None),
    "mass near zero": (M1, MED3, Gamma(0.05, 1), [16.31746635, 0.50141046], 0.038920328),
    "prior conflict": (M1, bs.Strata([0, 100, 300], [1, 2, 3], [5, 3, 2]), HalfNormal(1),
                       [89.09880842, 0.98479441], 14.489482),
}
# fmt: on


@pytest.mark.filterwarnings("ignore::bayesstrata.core.errors.FitWarning")
@pytest.mark.parametrize("case", CASES)
def test_hard_case(case):
    kind, strata, prior, expected, tau_mean = CASES[case]
    fit = kind(strata, prior).exact()
    row = fit.summary("theta_s").iloc[0][["mean", "sd", "lower", "upper"]].to_numpy()
    tolerance = 1e-6 * expected[1] + 4 * np.spacing(expected[0])
    assert np.abs(row[: len(expected)] - expected).max() < tolerance
    if tau_mean:
        assert fit.summary("tau").iloc[0, 0] == pytest.approx(tau_mean, rel=2e-7)
    assert fit.validate().passed


@pytest.mark.parametrize(
    ("strata", "expected"),
    [
        (MED, [15.911260, 0.536377, 14.862092, 16.964548]),
        (MED2, [17.145769, 0.831053, 15.526861, 18.787881]),
    ],
)
def test_anchored(strata, expected):
    row = bs.Anchored(strata, widened=False).exact().summary("theta_s").iloc[0].drop("median")
    assert row.tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("case", [name for name in CASES if CASES[name][0] is M1])
def test_anchored_settles_on_every_hard_case(case):
    _, strata, prior, *_ = CASES[case]
    assert bs.Anchored(strata, prior).exact().validate().passed


@pytest.mark.parametrize(
    ("strata", "prior", "sd"),
    [(MED2, None, 1.8498936), (MED2, HalfCauchy(1), np.inf), (MED3, HalfCauchy(1), 0.86611715)],
)
def test_the_sd_of_mu_follows_the_whole_tail(strata, prior, sd):
    assert M1(strata, prior).exact().summary().loc["mu", "sd"] == pytest.approx(sd, rel=2e-7)


def test_both_modes_are_found():
    assert M1(BIMODAL).exact().probability("tau", below=0.2) == pytest.approx(0.561, abs=5e-4)


@pytest.mark.parametrize(
    ("strata", "prior"),
    [
        (with_census([10, 10, 15], [0, 0, 2]), HalfCauchy(1)),
        (with_census([10, 10, 10, 15], [0, 0, 0, 2], [3, 3, 2, 2]), None),
    ],
)
def test_agreeing_censuses_can_make_the_posterior_improper(strata, prior):
    for method in (M1(strata, prior).exact, M1(strata, prior).sample):
        with pytest.raises(bs.DataError, match=r"improper.*census"):
            method()


@pytest.mark.parametrize("kind", [M1, M2, bs.Anchored])
@pytest.mark.parametrize("y", [[10, 12, 15], [10, 10, 10]])
def test_a_full_census_is_its_own_answer(kind, y):
    fit = kind(with_census(y, [0, 0, 0])).exact()
    truth = np.dot([0.5, 0.3, 0.2], y)
    assert fit.summary("theta_s").iloc[0].tolist() == pytest.approx([truth, 0, truth, truth, truth])
    assert fit.passed


def test_the_fit_says_when_it_is_far_from_the_direct_estimate():
    assert "from the direct estimate" in str(M1(MANY).exact())
    assert "from the direct estimate" not in str(M1(MED).exact())


def test_model_2_warns_of_negligible_weights():
    with pytest.warns(bs.FitWarning, match="'6'.*almost no weight"):
        M2(plus(20, 15))


def test_a_variance_that_barely_exists_is_integrated_to_the_end():
    """With equal errors and estimates, p(tau) is proportional to the prior over 1 + tau^2."""
    strata, shape = bs.Strata([0, 0, 0], [1, 1, 1]), 0.001
    row = M1(strata, InverseGamma(shape, shape)).exact().summary("tau").iloc[0]

    def integral(power):
        def integrand(t):
            return np.exp((power - shape) * t - shape * np.exp(-t) - np.logaddexp(0, t))

        return quad(integrand, -20, 60)[0] + np.exp((power - shape - 1) * 60) / (1 + shape - power)

    assert row["sd"] ** 2 + row["mean"] ** 2 == pytest.approx(integral(1) / integral(0), rel=1e-6)


@pytest.mark.parametrize("gap", [1e5, 3e5, 1e7, 1e8, 7e8])
def test_a_census_far_from_the_only_other_stratum(gap):
    """Nothing is pooled across such a gap, so the answer is the direct estimate."""
    strata = with_census([1.3 * gap, 0.4 * gap], [0, 0.7], [3, 2])
    mean, sd = bs.Anchored(strata).exact().summary("theta_s").iloc[0, :2]
    assert (mean - strata.direct()[0], sd) == pytest.approx((0, strata.direct()[1]), abs=1e-4)
