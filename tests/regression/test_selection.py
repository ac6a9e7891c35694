"""The strategies against the paper's formulas, refitted subset by subset from the raw rows."""

from dataclasses import replace
from itertools import compress, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayesstrata as bs

CODES = ["M1", "I1", "S1", "D1", "MAIC", "SEG"]
FORMULAS = {
    "plain": "y ~ a + b + c + d + e",
    "terms": "y ~ a * f + b * c",
    "no intercept": "y ~ 0 + a + b + c + d",
}


def simulate(seed, groups=5, rows=18, correlation=0.8):
    rng = np.random.default_rng(seed)
    n = groups * rows
    X = (1 - correlation) ** 0.5 * rng.normal(size=(n, 5))
    X += correlation**0.5 * rng.normal(size=(n, 1))
    frame = pd.DataFrame(X * [1, 10, 0.1, 1, 1] + [0, 5, 0, -2, 0], columns=list("abcde"))
    frame["g"] = [f"g{i}" for i in np.arange(n) % groups]
    frame["f"] = np.array(list("uvw"))[np.arange(n) // groups % 3]
    frame["se"] = rng.uniform(0.5, 2, n)
    slopes = rng.normal([1.5, 0.7, 0, 0.3, 0], 0.3, (groups, 5))[np.arange(n) % groups]
    frame["y"] = 3 + np.vecdot(X, slopes) + (frame["f"] == "v") + rng.normal(0, frame["se"])
    return frame


def known_variances(frame, kind):
    """Keywords for Groups, and each group's covariance matrix."""
    matrices = {}
    for label, rows in frame.groupby("g"):
        lags = np.abs(np.subtract.outer(range(len(rows)), range(len(rows))))
        se = rows["se"].to_numpy() if kind else np.ones(len(rows))
        matrices[label] = np.outer(se, se) * (0.6 if kind == "covariance" else 0.0) ** lags
    keywords = {None: {}, "se": {"se": "se"}, "covariance": {"covariance": matrices}}
    return keywords[kind], matrices


def any_guide(groups):
    """Halfway between each group's own fit and the average. The strategies take any guide."""
    own = bs.select(groups, "SEG").coefficients
    return SimpleNamespace(model=bs.RandomCoefficients(groups), beta=(own + own.mean()) / 2)


class Literal:
    """One group's criteria, as the paper writes them."""

    def __init__(self, X, y, V, guide, known):
        self.X, self.y, self.W, self.h, self.known = X, y, np.linalg.inv(V), X @ guide, known

    def beta(self, S, response):
        X = self.X[:, S]
        return np.linalg.solve(X.T @ self.W @ X, X.T @ self.W @ response)

    def distance(self, target, S, response):
        gap = target - self.X[:, S] @ self.beta(S, response)
        return gap @ self.W @ gap

    def value(self, code, S):
        (n, p), rss = self.X.shape, self.distance(self.y, S, self.y)
        if code in ("M1", "S1"):
            return self.distance(self.h, S, self.y)
        if code == "I1":
            variance = 1 if self.known else self.distance(self.y, range(p), self.y) / (n - p)
            return self.distance(self.h, S, self.h) + len(S) * variance
        if code == "MAIC":
            return (rss if self.known else n * np.log(rss / n)) + 2 * len(S)
        return rss


def literal_choice(members, terms, forced, code, how):
    """The columns that minimise the sum of the members' criteria."""

    def columns(state):
        return [j for term in compress(terms, state) for j in term.columns]

    def total(code, state):
        return sum(each.value(code, columns(state)) for each in members)

    allowed = [
        state
        for state in product([True, False], repeat=len(terms))
        if all(state[m] for term in compress(terms, state) for m in term.margins)
        and all(on for on, term in zip(state, terms, strict=True) if term.name in forced)
    ]
    full = allowed[0]

    def minimise(code):
        if how == "exhaustive":
            return min(allowed, key=lambda state: total(code, state))
        state, previous = full, None
        while state != previous:
            near = [other for other in allowed if np.not_equal(other, state).sum() <= 1]
            state, previous = min(near, key=lambda other: total(code, other)), state
        return state

    if code == "SEG":
        return columns(full)
    if code == "S1":
        return columns(min([minimise("MAIC"), full], key=lambda state: total("M1", state)))
    if code == "D1":
        size = len(columns(minimise("I1")))
        sized = [state for state in allowed if len(columns(state)) <= size]
        return columns(min(sized, key=lambda state: total("D1", state)))
    return columns(minimise(code))


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize("how", ["stepwise", "exhaustive"])
@pytest.mark.parametrize(
    ("seed", "formula", "known", "correlation", "force"),
    [
        (1, "plain", None, 0.0, []),
        (2, "plain", None, 0.9, []),
        (3, "plain", "se", 0.8, ["e"]),
        (4, "plain", "covariance", 0.8, []),
        (5, "terms", None, 0.5, []),
        (6, "terms", "covariance", 0.5, ["b:c"]),
        (7, "no intercept", None, 0.8, []),
    ],
)
def test_every_strategy_matches_a_literal_refit(
    seed, formula, known, correlation, force, how, common
):
    frame = simulate(seed, correlation=correlation)
    keywords, V = known_variances(frame, known)
    groups = bs.Groups.from_formula(FORMULAS[formula], frame, "g", **keywords)
    guide, design = any_guide(groups), groups.design
    literal = {
        g: Literal(design.matrix(rows), design.outcome(rows), V[g], guide.beta.loc[g].values, known)
        for g, rows in frame.groupby("g")
    }
    for code in CODES:
        chosen = bs.select(guide, code, how, force=force, common=common)
        included, beta, criterion = chosen.included, chosen.coefficients, chosen.criterion
        se, S = chosen.se_ignoring_selection, None
        for g, own in literal.items():
            if S is None or not common:
                members = list(literal.values()) if common else [own]
                S = literal_choice(members, design.terms, ["Intercept", *force], code, how)
            assert list(np.flatnonzero(included.loc[g])) == S, (code, g)
            assert criterion[g] == pytest.approx(own.value(code, S), rel=1e-8)
            assert beta.loc[g].to_numpy()[S] == pytest.approx(own.beta(S, own.y), rel=1e-8)
            variance = 1 if known else own.value("SEG", S) / (len(own.y) - len(S))
            covariance = variance * np.linalg.inv(own.X[:, S].T @ own.W @ own.X[:, S])
            assert se.loc[g].to_numpy()[S] == pytest.approx(covariance.diagonal() ** 0.5, rel=1e-8)
        assert not beta.to_numpy()[~included].any()
        assert chosen.verify().passed


@pytest.mark.parametrize("code", ["M1", "I1", "MAIC"])
def test_exhaustive_search_is_never_beaten_by_stepwise_and_sometimes_wins(code):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 12)) + 2 * rng.normal(size=(6000, 1))
    y = rng.normal(X @ rng.normal(0, 0.3, 12))
    guide = any_guide(bs.Groups.from_arrays(X, y, np.arange(6000) % 300))
    gain = bs.select(guide, code).criterion - bs.select(guide, code, "exhaustive").criterion
    assert gain.min() > -1e-9
    assert gain.max() > 1e-3


def grouped(frame, predictors="abcde"):
    return bs.Groups.from_frame(frame, "y", list(predictors), "g")


@pytest.fixture(scope="module")
def ml():
    return bs.RandomCoefficients(grouped(simulate(8, groups=12))).ml()


@pytest.mark.parametrize("code", CODES)
def test_standard_errors_can_be_weights_of_unknown_scale(code):
    frame = simulate(13, groups=8)
    groups = bs.Groups.from_frame(frame.assign(se=frame["se"] * 50), "y", list("abc"), "g", se="se")
    ml = bs.RandomCoefficients(groups, residual="by_group").ml()
    chosen, V = bs.select(ml, code), known_variances(frame, "se")[1]
    for g, rows in frame.groupby("g"):
        own = Literal(groups.design.matrix(rows), rows["y"].values, V[g], ml.beta.loc[g].values, 0)
        S = literal_choice([own], groups.design.terms, ["Intercept"], code, "stepwise")
        assert list(np.flatnonzero(chosen.included.loc[g])) == S
        assert 50 * chosen.sigma[g] == pytest.approx((own.value("SEG", S) / (18 - len(S))) ** 0.5)


def test_other_groups_reach_a_groups_estimates_only_through_its_set():
    frame = simulate(9, groups=12)
    other = frame.assign(y=frame["y"].where(frame["g"] == "g0", frame["y"] - 5 * frame["a"] + 99))
    own, sets = frame[frame["g"] == "g0"], set()
    for data, code in product([frame, other], CODES):
        chosen = bs.select(bs.RandomCoefficients(grouped(data)).ml(), code)
        kept = chosen.included.loc["g0"]
        X = own.assign(Intercept=1.0)[kept.index[kept]]
        expected = np.linalg.lstsq(X, own["y"])[0]
        assert chosen.coefficients.loc["g0"][kept].to_numpy() == pytest.approx(expected, rel=1e-9)
        sets.add(tuple(kept))
    assert len(sets) > 1


def test_the_check_catches_a_little_shrinkage_in_one_group(ml):
    chosen = bs.select(ml, "SEG")
    shrunk = chosen._scaled.copy()
    shrunk[3] += 1e-4 * (shrunk.mean(axis=0) - shrunk[3])
    check = replace(chosen, _scaled=shrunk).verify()
    assert not check.passed
    assert list(check.table.index[~check.table["passed"]]) == ["g3"]
    assert "'g3'" in str(check)


@pytest.mark.parametrize("code", CODES)
def test_units_origins_and_row_order_change_nothing(code):
    frame = simulate(10)
    moved = frame.assign(a=frame["a"] * 1e3 + 1.7e9, b=frame["b"] * 1e-9, y=frame["y"] * 1e6 - 4e9)
    before = bs.select(any_guide(grouped(frame)), code)
    after = bs.select(any_guide(grouped(moved[::-1])), code)
    assert after.included.sort_index().equals(before.included)
    assert (after.fitted[::-1] + 4e9) / 1e6 == pytest.approx(before.fitted, abs=1e-6)
    assert after.verify().passed


def test_fitted_values_predictions_and_tables_agree(ml):
    frame, chosen = simulate(8, groups=12), bs.select(ml, "importance")
    beta = chosen.coefficients.loc[frame["g"]].to_numpy()
    expected = beta[:, 0] + np.vecdot(frame[list("abcde")].to_numpy(), beta[:, 1:])
    assert chosen.fitted == pytest.approx(expected)
    some = frame.iloc[[40, 7]].drop(columns="y")
    assert chosen.predict(some).to_dict() == pytest.approx({40: expected[40], 7: expected[7]})
    tables = chosen.tables()
    assert tables["coefficients"].loc[("g2", "a"), "estimate"] == chosen.coefficients.loc["g2", "a"]
    assert tables["fitted"]["residual"].to_numpy() == pytest.approx(frame["y"] - expected)
    assert "ignore the selection" in str(chosen)
    with pytest.raises(bs.DataError, match="'elsewhere' has no rows"):
        chosen.predict(some.assign(g="elsewhere"))


def test_changing_a_returned_table_leaves_the_result_alone(ml):
    chosen = bs.select(ml)
    table = chosen.coefficients
    table.iloc[:, :] = 0
    assert chosen.verify().passed


@pytest.mark.mcmc
@pytest.mark.slow
def test_a_posterior_guides_through_its_means():
    groups = bs.Groups.from_frame(bs.datasets.sleepstudy(), "Reaction", ["Days"], "Subject")
    fit = bs.RandomCoefficients(groups).sample(seed=1)
    means = fit.summary("beta")["mean"].to_numpy().reshape(18, 2)
    expected = bs.select(
        SimpleNamespace(model=bs.RandomCoefficients(groups), beta=pd.DataFrame(means))
    )
    assert bs.select(fit).criterion.to_numpy() == pytest.approx(expected.criterion.to_numpy())


@pytest.fixture(scope="module")
def awkward():
    frame = simulate(11, groups=8)
    frame.loc[frame["g"] == "g0", "b"] = 0.7
    frame["d"] = frame["d"].where(frame["g"] != "g1", frame["a"] - 2 * frame["c"] + 1)
    frame.loc[frame["g"] == "g4", "y"] = 2.5
    frame = frame[frame.groupby("g").cumcount() < frame["g"].map({"g2": 4, "g3": 1}).fillna(99)]
    return bs.RandomCoefficients(grouped(frame), residual="common").ml()


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize("how", ["stepwise", "exhaustive"])
@pytest.mark.parametrize("code", CODES)
def test_groups_that_cannot_support_the_full_model_are_named(awkward, code, how, common):
    with pytest.warns(bs.FitWarning, match="'g0', 'g1'.*'b', 'd'.*'g2', 'g3' has too few rows"):
        chosen = bs.select(awkward, code, how, common=common)
    notes = chosen.notes["note"]
    assert list(notes.index) == ["g0", "g1", "g2", "g3"]
    assert notes["g0"] == "Left out 'b': constant or aliased in this group."
    assert notes["g2"] == "Left out 'c', 'd', 'e': too few rows (4)."
    assert "no standard error" in notes["g3"]
    assert not chosen.included.loc["g0", "b"]
    assert not chosen.included.loc["g1", "d"]
    assert np.isfinite(chosen.coefficients.to_numpy()).all()
    assert np.isfinite(chosen.criterion).all()
    assert np.isfinite(chosen.se_ignoring_selection.drop("g3").to_numpy()).all()
    assert chosen.verify().passed


@pytest.mark.filterwarnings("ignore::bayesstrata.FitWarning")
@pytest.mark.parametrize("how", ["stepwise", "exhaustive"])
@pytest.mark.parametrize("code", CODES)
def test_a_short_group_searches_the_columns_that_it_has(awkward, code, how):
    chosen, rows = bs.select(awkward, code, how), awkward.model.groups.rows
    for i, usable in [(0, [0, 1, 3, 4, 5]), (1, [0, 1, 2, 3, 5]), (2, [0, 1, 2])]:
        X, y = rows.X[rows.codes == i], rows.y[rows.codes == i]
        own = Literal(X[:, usable], y, np.eye(len(y)), np.zeros(len(usable)), False)
        own.h = X @ awkward.beta.iloc[i].to_numpy()
        terms = awkward.model.groups.design.terms[: len(usable)]
        S = literal_choice([own], terms, ["Intercept"], code, how)
        assert list(np.flatnonzero(chosen.included.iloc[i])) == [usable[j] for j in S]


@pytest.mark.filterwarnings("ignore::bayesstrata.FitWarning")
def test_forced_terms_come_first_in_a_short_group_and_exact_fits_stay_small(awkward):
    kept = bs.select(awkward, "SEG", force=["d", "e"]).included
    assert list(kept.columns[kept.loc["g2"]]) == ["Intercept", "d", "e"]
    assert list(kept.columns[~kept.loc["g1"]]) == ["c"]
    assert bs.select(awkward, "MAIC").included.loc["g4"].sum() == 1


@pytest.mark.parametrize("absent", ["u", "w"])
def test_a_group_that_lacks_a_level_fits_the_levels_that_it_has(absent):
    frame = simulate(14)
    frame = frame[(frame["g"] != "g1") | (frame["f"] != absent)]
    with pytest.warns(bs.FitWarning, match=r"'g1'.*'f\[w\]'"):
        chosen = bs.select(bs.Groups.from_formula("y ~ f", frame, "g"), "SEG")
    assert chosen.fitted == pytest.approx(frame.groupby(["g", "f"])["y"].transform("mean"))


@pytest.mark.filterwarnings("error")
def test_with_known_variances_a_saturated_model_returns_the_direct_estimates():
    frame = simulate(12, rows=3)
    chosen = bs.select(bs.Groups.from_formula("y ~ f", frame, "g", se="se"), "SEG")
    assert chosen.fitted == pytest.approx(frame["y"].to_numpy())
    assert chosen.se_ignoring_selection["Intercept"].to_numpy() == pytest.approx(frame["se"][:5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "maching"}, "Did you mean 'Matching'"),
        ({"search": "forward"}, "no search 'forward'"),
        ({"force": "z"}, "no term 'z'"),
    ],
)
def test_bad_options_are_refused(ml, arguments, message):
    with pytest.raises(bs.DataError, match=message):
        bs.select(ml, **arguments)


def test_a_missing_guide_is_refused(ml):
    with pytest.raises(bs.DataError, match="needs a hierarchical fit"):
        bs.select(ml.model, "M1")
    with pytest.raises(bs.DataError, match="not DataFrame"):
        bs.select(simulate(1), "MAIC")


def test_too_many_terms_for_all_subsets_are_refused_but_stepwise_runs():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 70))
    guide = any_guide(bs.Groups.from_arrays(X, rng.normal(X[:, 69]), np.arange(400) % 2))
    for options in [("M1", "exhaustive"), ("D1", "stepwise")]:
        with pytest.raises(bs.DataError, match=r"70 free terms.*limit of 25"):
            bs.select(guide, *options)
    assert bs.select(guide, "I1").included["x70"].all()


def test_groups_without_their_rows_still_select(ml):
    groups = ml.model.groups
    chosen = bs.select(replace(groups, rows=None), "MAIC")
    assert chosen.coefficients.equals(bs.select(groups, "MAIC").coefficients)
    assert list(chosen.tables()) == ["coefficients", "groups"]
    with pytest.raises(bs.DataError, match="do not hold their rows"):
        chosen.verify()
