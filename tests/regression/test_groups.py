"""Groups: designs, reduction, saved state, and what is refused."""

import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    sizes = [1, 2, 3, 30, 64, 200]
    n = sum(sizes)
    return pd.DataFrame(
        {
            "g": rng.permutation(np.repeat(list("uvwxyz"), sizes)),
            "y": rng.normal(50, 10, n),
            "x": rng.normal(2000, 5, n),
            "z": rng.uniform(1, 2, n),
            "f": rng.choice(list("cab"), n),
            "h": rng.choice(["no", "yes"], n),
            "k": rng.choice([10, 2, 7], n),
        }
    )


def build(frame, predictors=("x", "f"), **options):
    return bs.Groups.from_frame(frame, "y", predictors, "g", **options)


@pytest.mark.parametrize("intercept", [True, False])
def test_factors_hold_each_groups_cross_products(frame, intercept):
    groups = build(frame, ["x", "z"], intercept=intercept, se="z")
    assert list(groups.labels) == list(frame["g"].unique())
    for i, label in enumerate(groups.labels):
        own = frame[frame["g"] == label]
        table = own.assign(one=1.0)[["one"] * intercept + ["x", "z", "y"]].to_numpy()
        table = (table - groups.scaling.centre) / groups.scaling.scale / own[["z"]].to_numpy()
        assert_allclose(groups.R[i].T @ groups.R[i], table.T @ table, atol=1e-9)
        assert groups.n[i] == len(own)
        assert groups.log_det[i] == pytest.approx(np.log(own["z"] ** 2).sum())


def test_scaled_coefficients_give_the_same_fitted_values(frame):
    groups = build(frame)
    scaling, X, beta = groups.scaling, groups.rows.X, np.array([1.0, -2, 3, 0.5])
    columns = (X - scaling.centre[:-1]) / scaling.scale[:-1]
    fitted = scaling.centre[-1] + scaling.y_scale * columns @ beta
    assert_allclose(X @ scaling.to_user(beta), fitted)
    assert_allclose(scaling.to_scaled(scaling.to_user(beta)), beta)


@pytest.mark.parametrize(
    "terms",
    [
        "x + f",
        "0 + f + h",
        "x * f",
        "x:f",
        "f / x",
        "f:h",
        "0 + f:h",
        "f * h * z",
        "(x + z + h) ** 2",
        "C(k) + log(z) + I(z ** 2 - 1 / z)",
        "center(x) + scale(z):h",
    ],
)
def test_formulas_give_formulaics_own_columns(frame, terms):
    ours = bs.Groups.from_formula(f"y ~ {terms}", frame, "g").rows.X
    assert_allclose(ours, formulaic.model_matrix(terms, frame).to_numpy(float), atol=1e-10)


def test_names_terms_and_margins(frame):
    design = bs.Groups.from_formula("y ~ x * C(f, base='b')", frame, "g").design
    assert design.names == ("Intercept", "x", "f[a]", "f[c]", "x:f[a]", "x:f[c]")
    assert [(term.name, term.columns, term.margins) for term in design.terms] == [
        ("Intercept", (0,), ()),
        ("x", (1,), ()),
        ("f", (2, 3), ()),
        ("x:f", (4, 5), (1, 2)),
    ]


def test_levels_follow_numbers_and_declared_categories(frame):
    frame["f"] = pd.Categorical(frame["f"], ["c", "unused", "b", "a"])
    names = build(frame, ["f", "k"], factors=["k"]).design.names
    assert names == ("Intercept", "f[b]", "f[a]", "k[7]", "k[10]")


def test_formulas_as_r_users_write_them(frame):
    frame = frame.assign(**{"leaf.area": frame["z"], "a ^ b": frame["x"]})
    formula = "y ~ I((z + 1)^2) + log(leaf.area) + sqrt(`a ^ b`) + I(z > 1.5) + factor(k) - 1"
    X = bs.Groups.from_formula(formula, frame, "g").rows.X
    z = frame["z"]
    assert_allclose(X[:, :5].T, [(z + 1) ** 2, np.log(z), np.sqrt(frame["x"]), z <= 1.5, z > 1.5])
    assert X.shape[1] == 7


@pytest.mark.parametrize(
    "name",
    [
        "yield",
        "`class`",
        "`a`",
        "\N{MICRO SIGN}g",
        "z.1",
        "`z b`",
        "`1`",
        "`it's`",
        "`log(z)`",
        "_0_",
    ],
)
def test_any_name_will_do_inside_and_outside_a_call(frame, name):
    x, z = frame["x"] - 1970, frame["z"]
    frame = frame.assign(**{name.strip("`"): x, "z b c": z})
    formula = f"y ~ {name} + scale(log({name})) + I(`z b c` / {name}) + log(z):h"
    groups = bs.Groups.from_formula(formula, frame, "g")
    expected = [x, (np.log(x) - np.log(x).mean()) / np.log(x).std(), z / x]
    assert_allclose(groups.rows.X[:, 1:4].T, expected, atol=1e-12)
    assert_allclose(groups.rows.X[:, 4:].sum(1), np.log(z))
    assert groups.design.names[1:3] == (name.strip("`"), f"scale(log({name}))")


@pytest.mark.parametrize("level", ["b|c", "b)", "x", "b^2", True])
def test_any_level_can_be_the_base(frame, level):
    frame["class"] = np.where(frame["z"] > 1.5, level, False if level is True else "a")
    design = bs.Groups.from_formula(f"y ~ x + C(class, base={level!r})", frame, "g").design
    assert design.variables[1].levels[0] == str(level)


def test_no_text_is_run_as_code(frame, tmp_path):
    marker = tmp_path / "ran"
    code = f"open({marker.as_posix()!r}, 'w')"
    frame[code] = frame["z"]
    frame["h"] = frame["h"].replace("yes", "{" + code + "}")
    assert build(frame, [code, "h"]).design.names[1] == code
    assert_allclose(bs.Groups.from_formula(f"y ~ `{code}`", frame, "g").rows.X[:, 1], frame["z"])
    for formula in [f"y ~ {code}", "y ~ {" + code + "}", f"y ~ log({code})", f"y ~ C({code})"]:
        with pytest.raises(bs.DataError, match="not allowed"):
            bs.Groups.from_formula(formula, frame, "g")
    assert not marker.exists()


def test_state_is_plain_and_predicts_alike(frame):
    groups = bs.Groups.from_formula("log(y) ~ scale(x) * f", frame, "g", se="z")
    state = {
        key: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
        for key, value in groups.to_state().items()
    }
    loaded = bs.Groups.from_state(state)
    assert loaded.design == groups.design
    assert repr(loaded) == repr(groups)
    before, after = (bs.RandomCoefficients(g).given(np.eye(6)) for g in (groups, loaded))
    assert_allclose(after.predict(frame[:3]), before.predict(frame)[:3])


def test_take_equals_building_from_those_rows(frame):
    rng = np.random.default_rng(2)
    V = {g: np.eye(n) + 0.5 + np.diag(rng.random(n)) for g, n in frame["g"].value_counts().items()}
    keep = ((frame["g"] != "w") & (frame["z"] > 1.3)).to_numpy()
    smaller = {g: V[g][np.ix_(keep[frame["g"] == g], keep[frame["g"] == g])] for g in V}
    taken = build(frame, covariance=V).take(keep)
    direct = build(frame[keep], covariance=smaller)
    order = taken.labels.get_indexer(direct.labels)
    assert len(taken.labels) == len(direct.labels)
    assert_allclose((taken.R.mT @ taken.R)[order], direct.R.mT @ direct.R, atol=1e-9)
    assert_allclose(taken.log_det[order], direct.log_det)


def test_own_fits_match_least_squares_when_columns_are_constant_in_a_group(frame):
    frame.loc[frame["g"] == "x", "f"] = "b"
    groups = build(frame)
    rank, rss = groups.own_fits()
    for i, members in enumerate(groups.rows.members):
        X, y = groups.rows.X[members], groups.rows.y[members]
        beta, _, expected_rank, _ = np.linalg.lstsq(X, y, rcond=1e-12)
        assert rank[i] == expected_rank
        expected = ((y - X @ beta) ** 2).sum()
        assert rss[i] * groups.scaling.y_scale**2 == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_the_frame_is_neither_changed_nor_shared(frame):
    before = frame.copy()
    groups = build(frame)
    pd.testing.assert_frame_equal(frame, before)
    frame.loc[0, "y"] = 1e9
    assert groups.rows.y[0] == before.loc[0, "y"]


def spoil(name, value, kind=None):
    def change(frame):
        frame[name] = frame[name].astype(kind or frame[name].dtype)
        frame.loc[7, name] = value
        return frame

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("y", np.nan), "'y' is missing in row 7"),
        (spoil("x", np.inf), "'x' is infinite in row 7"),
        (spoil("f", None), "'f' is missing in row 7"),
        (spoil("g", " "), "'g' is missing in row 7"),
        (spoil("x", "n/a", "str"), "'x' is not a number in row 7"),
        (spoil("x", "?", object), "'x' is not a number in row 7"),
        (spoil("x", 1e200), "too large"),
        (lambda d: d.assign(x=d["k"].astype("str")), "numbers as text"),
        (lambda d: d.assign(x=pd.Timestamp("2020")), "Convert them to plain numbers"),
        (lambda d: d.assign(g="only"), "single group, 'only'"),
        (lambda d: d.assign(x=0.1), "'x' is the same in every row"),
        (lambda d: d.assign(y=0.1), "'y' is constant"),
        (lambda d: d.assign(f="a"), "'f' has one level"),
        (lambda d: d.assign(x=3 + (d["f"] == "c")), r"'f\[c\]' is aliased with 'x'"),
        (lambda d: d.assign(f=[f"id{i}" for i in d.index]), "levels of 'f' is past the limit"),
        (lambda d: d.rename(columns={"x": "X"}), "no column 'x'. Did you mean 'X'"),
        (lambda d: d[:0], "no rows"),
        (lambda d: d.to_dict(), "Expected a pandas DataFrame"),
    ],
)
def test_bad_data_are_named(frame, change, message):
    with pytest.raises(bs.DataError, match=message):
        build(change(frame))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (x | g)", "name the grouping column"),
        ("x + z", "one response"),
        ("y + z ~ x", "one response"),
        ("y ~ x +* z", "cannot be read"),
        ("y ~ (x", "cannot be read"),
        ("y ~ .", "Name each one"),
        ("y ~ x + x^2", r"write I\(x\^2\)"),
        ("y ~ 0", "no coefficients"),
        ("y ~ y + x", "is the response"),
        ("y ~ log(z - 1.5)", "not a finite number in row"),
        ("y ~ C(f, base='q')", "no level 'q'"),
        ("y ~ x + I(2 * x)", "aliased with 'x'"),
        ("y ~ (" + "+".join("abcdefghijklmnop") + ")^9", "too many terms"),
        ("y ~ (" + "+".join(f"log({name})" for name in "abcdefghijk") + ")^9", "too many terms"),
        ("y ~ ((x + z) + k)^19", "too many terms"),
        ("y ~ (x]", "cannot be read"),
        ("y ~ (x - x) / z", "cannot be read"),
        ("y ~ " + "*".join("abcdefghijklmnop"), "too many terms"),
    ],
)
def test_bad_formulas_are_explained(frame, formula, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Groups.from_formula(formula, frame, "g")


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(3), "group 'v' has shape"),
        ([[1, 0.5], [0, 1]], "group 'v' is not symmetric"),
        ([[1, 2], [2, 1]], "group 'v' is not positive definite"),
        ([[1, np.nan], [np.nan, 1]], "group 'v' has missing"),
        (None, "no covariance matrix for group 'v'"),
    ],
)
def test_bad_covariances_name_the_group(frame, matrix, message):
    V = {g: np.eye(n) for g, n in frame["g"].value_counts().items()} | {"v": matrix}
    with pytest.raises(bs.DataError, match=message):
        build(frame, covariance={g: each for g, each in V.items() if each is not None})


def test_bad_standard_errors_and_unseen_levels_are_named(frame):
    with pytest.raises(bs.DataError, match="not positive in row 7"):
        build(spoil("z", 0.0)(frame.copy()), se="z")
    with pytest.raises(bs.DataError, match=r"'f' has levels .* not: 'new'"):
        build(frame).design.matrix(frame.assign(f="new"))


def test_whole_numbers_are_one_label_whatever_their_type(frame):
    groups = bs.Groups.from_frame(frame, "y", ["x"], "k")
    codes, labels = groups.locate(pd.DataFrame({"k": [7.0, 2.5]}))
    assert list(labels[codes]) == ["7", "2.5"]
    assert codes[0] < 3 == codes[1]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - z ~ x", r"write I\(y - z\)"),
        ("y / 100 ~ x", r"write I\(y / 100\)"),
        ("y ~ z + log(z)^2", r"write I\(log\(z\)\^2\)"),
        ("y ~ x + (x - 1)^2", r"write I\(\(x-1\)\^2\)"),
        ("y ~ `a b`^(3)", r"write I\(`a b`\^3\)"),
        ("y ~ (x - z)^2", "For a power"),
        ("y ~ x / 100", r"inside I\(\)"),
        ("y ~ x %in% f", "write a:b"),
        ("y ~ x - z", "'z' would play no part"),
        ("y ~ (0 + x)", "outside brackets"),
        ("y ~ (x + z - 1)^2", "outside brackets"),
        ("y ~ z + x:1", "outside brackets and products"),
    ],
)
def test_arithmetic_is_never_read_as_terms(frame, formula, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Groups.from_formula(formula, frame, "g")


def test_the_remedies_for_arithmetic_work(frame):
    frame["1"] = frame["x"]
    rows = bs.Groups.from_formula("I(y - z) ~ -1 + I(log(z)^2) + I(`1`)", frame, "g").rows
    assert_allclose(rows.y, frame["y"] - frame["z"])
    assert_allclose(rows.X, np.column_stack([np.log(frame["z"]) ** 2, frame["x"]]))


def test_codes_as_text_have_the_base_level_of_the_numbers(frame):
    as_text = build(frame.astype({"k": str}), ["k"], factors=["k"])
    assert list(as_text.coefficients) == ["Intercept", "k[7]", "k[10]"]


@pytest.mark.parametrize("label", [7, "7.0", "007", "north"])
def test_a_respelt_label_does_not_pass_for_a_new_group(frame, label):
    groups = build(frame.replace({"g": {"u": "07", "v": "North"}}))
    with pytest.raises(bs.DataError, match=r"was not fitted, but '(07|North)' was"):
        groups.locate(pd.DataFrame({"g": [label]}))
    assert groups.locate(pd.DataFrame({"g": ["70", "7.5"]}))[0].tolist() == [6, 7]


def test_arrays_refuse_a_missing_group_and_label_whole_numbers_alike(frame):
    X, y, codes = frame[["x"]], frame["y"], frame["k"].astype(float)
    assert list(bs.Groups.from_arrays(X, y, codes).labels) == ["2", "7", "10"]
    with pytest.raises(bs.DataError, match="group is missing in row 3"):
        bs.Groups.from_arrays(X, y, codes.where(codes.index != 3))
    with pytest.raises(bs.DataError, match="must be numbers"):
        bs.Groups.from_arrays(frame[["f"]], y, codes)


def test_values_in_place_of_names_are_explained(frame):
    with pytest.raises(bs.DataError, match="`se` must be one column's name"):
        build(frame, se=frame["z"])
    with pytest.raises(bs.DataError, match="`group` must be one column's name"):
        bs.Groups.from_frame(frame, "y", ["x"], ["g", "f"])
    with pytest.raises(bs.DataError, match="as a pandas DataFrame, not dict"):
        build(frame).locate({"g": ["u"]})
    with pytest.raises(bs.DataError, match=r"not dask\S*DataFrame"):
        build(pytest.importorskip("dask.dataframe").from_pandas(frame))
    with pytest.raises(bs.DataError, match="True or False"):
        bs.RandomCoefficients(build(frame)).ml("ml")


def test_numbered_columns_can_be_fixed(frame):
    groups = build(frame.rename(columns={"x": 5}), [5])
    assert bs.RandomCoefficients(groups, fixed=5).varying.tolist() == [True, False]
    assert bs.RandomCoefficients(groups, fixed=None).varying.all()


def test_a_bracketed_intercept_and_escaped_quotes(frame):
    odd = frame.assign(o=np.where(frame["f"] == "a", "it's", "a\\b"))
    for base, other in [(r"'it\'s'", "a\\b"), (r"'a\\b'", "it's")]:
        groups = bs.Groups.from_formula(f"y ~ (1 + x) + C(o, base={base})", odd, "g")
        assert list(groups.coefficients) == ["Intercept", "x", f"o[{other}]"]
