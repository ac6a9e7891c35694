"""Comparisons, empty cells and the names of terms, against R's model matrices and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.cli import main


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(0, 4, 240) for name in "xzy"}
    columns |= {"a": rng.choice(list("pq"), 240), "b": rng.choice(list("uvw"), 240)}
    return pd.DataFrame(columns).assign(g=np.arange(240) % 6)


# The number of columns is ncol(model.matrix(formula, frame)) in R.
@pytest.mark.parametrize(
    ("terms", "size"),
    [
        ("I(x>2)", 2),
        ("I(x>2):z", 3),
        ("0 + I(x>2)", 2),
        ("I(x>2) * z", 4),
        ("I(x>2) / z", 4),
        ("0 + I(x<=2):b", 6),
        ("0 + I(center(x) > 0) + a", 3),
        ("0 + I((x>2) * 1)", 1),
    ],
)
def test_a_comparison_is_a_factor(frame, terms, size):
    assert bs.Groups.from_formula(f"y ~ {terms}", frame, "g").rows.X.shape[1] == size


def test_a_comparison_gives_each_side_its_slope(frame):
    groups = bs.Groups.from_formula("y ~ I(x>2):z", frame, "g")
    assert groups.design.names == ("Intercept", "I(x > 2)[False]:z", "I(x > 2)[True]:z")
    assert_allclose(groups.rows.X[:, 1:].T, [(frame.x <= 2) * frame.z, (frame.x > 2) * frame.z])
    assert bs.Groups.from_formula("y ~ I(x>2)", frame, "g").design.names[1] == "I(x > 2)"


def test_a_comparison_of_no_number_is_refused(frame):
    with pytest.raises(bs.DataError, match="not a finite number in row"):
        bs.Groups.from_formula("y ~ I(log(x - 1) > 0)", frame, "g")


def test_the_command_line_predicts_with_a_comparison(frame, tmp_path, capsys):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    options = ["--formula", "y ~ 0 + I(x>2)", "--group", "g", "--method", "ml"]
    assert main(["regress", str(path), *options, "--predict", str(path)]) == 0
    assert "I(x > 2)[False]" in capsys.readouterr().out


@pytest.mark.parametrize("cell", ["qw", "pu", "pv"])
@pytest.mark.parametrize("terms", ["a * b", "0 + a:b", "a / b", "a * b * x", "x + a:b:x"])
def test_an_empty_cell_loses_a_column_and_the_rest_span_the_same(frame, terms, cell):
    whole = bs.Groups.from_formula(f"y ~ {terms}", frame, "g").rows.X
    kept = frame.a + frame.b != cell
    groups = bs.Groups.from_formula(f"y ~ {terms}", frame[kept], "g")
    X, rank = groups.rows.X, np.linalg.matrix_rank(whole[kept])
    assert X.shape[1] == rank == np.linalg.matrix_rank(np.hstack([X, whole[kept]]))
    assert f"No row has 'a[{cell[0]}] with b[{cell[1]}]'" in str(groups)
    with pytest.raises(bs.DataError, match="fitted data had no"):
        groups.design.matrix(frame)


def test_an_empty_cell_is_found_over_partitions_saved_and_selected_from(frame, tmp_path):
    rows = frame[(frame.b != "w") & (frame.a + frame.b != "qv")]
    rows.to_parquet(tmp_path / "rows", partition_cols=["b"])
    groups = bs.Groups.from_parquet(tmp_path / "rows", formula="y ~ a * b", group="g")
    assert groups.design.names == ("Intercept", "a[q]", "b[v]")
    bs.RandomCoefficients(groups, "common", fixed="a:b").ml().save(tmp_path / "fit.nc")
    fit = bs.load(tmp_path / "fit.nc")
    assert fit.groups.design == groups.design
    for search in ("stepwise", "exhaustive"):
        assert bs.select(fit, "M1", search).included.shape == (6, 3)


@pytest.mark.parametrize(
    ("typed", "columns"),
    [
        ("I(x^2)", ["I(x ** 2)"]),
        ("z:C(b)", ["b[v]:z", "b[w]:z"]),
        ("factor(b)", ["b[v]", "b[w]"]),
        ("z : b[w]", ["b[w]:z"]),
    ],
)
def test_a_term_is_fixed_as_it_was_typed(frame, typed, columns):
    groups = bs.Groups.from_formula("y ~ I(x^2) + C(b) * z", frame, "g")
    assert groups.coefficients[~groups.varying([typed])].tolist() == columns


def test_a_very_long_formula_is_told_the_limit(frame):
    """Python 3.12 runs out of stack on 800 terms, and 3.13 goes on to count them."""
    wide = pd.DataFrame(np.random.default_rng(0).random((len(frame), 800))).add_prefix("x")
    with pytest.raises(
        bs.DataError, match=r"200 coefficients|coefficients is past the limit of 200"
    ):
        bs.Groups.from_formula("y ~ " + " + ".join(wide), frame.join(wide), "g")
