import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesstrata as bs
from bayesstrata.core import limits


def frame(**changes):
    table = {"name": ["a", "b", "c"], "y": [1.0, 2, 4], "se": [1.0, 2, 1], "size": [1, 1, 2]}
    return pd.DataFrame(table | changes)


def read(table, **options):
    return bs.Strata.from_frame(table, "y", "se", "size", label="name", **options)


def test_the_three_forms_of_uncertainty_agree():
    by_variance = bs.Strata([1, 2], variance=[4, 9])
    by_sd = bs.Strata([1, 2], sd=[20, 6], n=[100, 4])
    assert by_variance.se.tolist() == by_sd.se.tolist() == [2, 3]


@pytest.mark.parametrize(
    "forms",
    [
        {},
        {"se": [1, 1], "variance": [1, 1]},
        {"sd": [1, 1]},
        {"covariance": np.eye(2), "n": [3, 3]},
    ],
)
def test_exactly_one_form_is_needed(forms):
    with pytest.raises(bs.DataError, match="exactly one"):
        bs.Strata([1, 2], **forms)


def test_equal_weights_are_asked_for_by_name_and_the_output_says_so():
    strata = bs.Strata([1, 2], [1, 1], "equal")
    assert strata.weight.tolist() == [0.5, 0.5]
    assert "count equally" in str(bs.Model1(strata).exact())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1, np.nan, 4]}, "'y' is missing in stratum 'b'.*unsampled"),
        ({"y": [1, 2, np.inf]}, "'y' is infinite in stratum 'c'"),
        ({"y": ["1", "two", "4"]}, "'y' is not a number in stratum 'b'.*'two'"),
        ({"se": [1, 0, 1]}, "'se' is 0.* in stratum 'b'.*census"),
        ({"se": [-1, 2, 1]}, "'se' is negative in stratum 'a'"),
        ({"size": [1, 0, 1]}, "'size' is not positive in stratum 'b'"),
        ({"name": ["a", "b", "a"]}, r"repeated in stratum 'a' \(row 0\), stratum 'a' \(row 2\)"),
        ({"name": ["a", None, "c"]}, "'name' is missing in row 1"),
    ],
)
def test_a_bad_value_is_named(changes, message):
    with pytest.raises(bs.DataError, match=message):
        read(frame(**changes))


def test_one_stratum_an_unknown_column_and_unequal_lengths_are_refused():
    with pytest.raises(bs.DataError, match="At least 2"):
        read(frame().head(1))
    with pytest.raises(bs.DataError, match=r"'sise'.*Did you mean 'size'"):
        bs.Strata.from_frame(frame(), "y", "se", "sise")
    with pytest.raises(bs.DataError, match="se has 2 values"):
        bs.Strata([1, 2, 3], [1, 1])


def test_series_are_paired_by_label_and_never_by_position():
    y = pd.Series({"a": 1, "b": 2})
    assert bs.Strata(y, y[::-1]).se.tolist() == [1, 2]
    by_label = bs.Strata(
        [1, 2], [1, 1], y[::-1], label=["a", "b"], covariates=y[::-1].to_frame("x")
    )
    assert by_label.size.tolist() == by_label.covariates[:, 0].tolist() == [1, 2]
    with pytest.raises(bs.DataError, match="lacks 'b' and has the unknown 'c'"):
        bs.Strata(y, pd.Series({"a": 1, "c": 2}))


def test_a_frames_row_numbers_are_not_taken_for_labels():
    table = frame(other=[100, 1, 1]).set_axis([3, 1, 2])
    Sigma = pd.DataFrame(np.diag([1.0, 4, 9]), table.index, table.index)
    assert bs.Strata(table["y"], covariance=Sigma).se.tolist() == [1, 2, 3]
    for strata in (read(table), bs.Strata.from_frame(table, "y", "se")):
        fit = bs.Model1(strata).exact()
        wanted = fit.average([100, 1, 1]).summary()
        for column in (table["other"], table["other"].sort_index()):
            assert_allclose(fit.average(column).summary(), wanted)
        assert_allclose(
            fit.average(strata=table["other"].sort_index() > 1).summary(), fit.summary("theta")[:1]
        )


def test_the_keys_of_a_groupby_are_the_labels():
    by_town = pd.DataFrame({"town": [5, 5, 2, 2], "y": [1, 2, 3, 5]}).groupby("town")["y"]
    assert bs.Strata(by_town.mean(), by_town.sem()).labels.tolist() == ["2", "5"]


def test_variances_that_a_full_matrix_cannot_hold_apart_are_refused():
    strata = bs.Strata([1, 2, 3], covariance=[[1, 0.1, 0], [0.1, 1, 0], [0, 0, 1e16]])
    with pytest.raises(bs.DataError, match="orders of magnitude"):
        bs.Model1(strata).exact()


def test_collinear_covariates_are_named():
    table = pd.DataFrame({"y": range(5), "se": 1, "u": [1, 5, 2, 8, 3], "k": 7})
    table = table.assign(v=2 * table["u"], other=[0, 0, 1, 1, 0])
    with pytest.raises(bs.DataError, match=r"'v' is collinear with 'u'\."):
        bs.Strata.from_frame(table, "y", "se", covariates=["u", "other", "v"])
    with pytest.raises(bs.DataError, match="'k' is collinear with 'Intercept'"):
        bs.Strata.from_frame(table, "y", "se", covariates=["k"])


def test_strata_are_frozen_and_leave_the_callers_arrays_alone():
    y = np.array([1.0, 2.0])
    strata = bs.Strata(y, [1, 1])
    y[0] = 9
    assert strata.estimate[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        strata.estimate[0] = 9


def test_declarations_must_match_the_data():
    with pytest.raises(bs.DataError, match="unsampled stratum has an estimate in stratum 'b'"):
        read(frame(), unsampled=["b"])
    with pytest.raises(bs.DataError, match="census stratum has a standard error in stratum 'b'"):
        read(frame(), census="b")
    with pytest.raises(bs.DataError, match="No stratum is labelled 'z'"):
        read(frame(), census=["z"])


def test_an_unsampled_stratum_keeps_its_weight_and_equals_one_with_no_information():
    declared = read(frame(y=[1, np.nan, 4], se=[1, np.nan, 1]), unsampled=["b"])
    vague = read(frame(se=[1, 1e7, 1]))
    for kind in (bs.Model1, bs.Model2):
        first, second = (
            kind(each, "half-normal(2)").exact().summary() for each in (declared, vague)
        )
        assert_allclose(first, second, rtol=1e-7)


def test_a_covariance_is_aligned_by_label():
    Sigma = pd.DataFrame([[1, 0.5, 0], [0.5, 4, 0], [0, 0, 9.0]], list("abc"), list("abc"))
    shuffled = Sigma.loc[list("cab"), list("bca")]
    strata = bs.Strata([1, 2, 3], label=list("abc"), covariance=shuffled)
    assert_allclose(strata.covariance, Sigma)
    with pytest.raises(bs.DataError, match="lacks 'd' and has the unknown 'c'"):
        bs.Strata([1, 2, 3], label=list("abd"), covariance=Sigma)


@pytest.mark.parametrize(
    ("Sigma", "message"),
    [
        ([[1, 0.5, 0], [0.4, 1, 0], [0, 0, 1]], "not symmetric in row 'a', column 'b'"),
        ([[1, 0, 0], [0, 1, 2], [0, 2, 1]], "not positive semi-definite.*row 'b', column 'c'"),
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "not positive semi-definite.*'c'"),
        ([[1, 0, 0], [0, np.nan, 0], [0, 0, 1]], "missing in row 'b', column 'b'"),
        (np.eye(2), "2 rows"),
    ],
)
def test_a_bad_covariance_is_named(Sigma, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Strata([1, 2, 3], label=list("abc"), covariance=Sigma)


def test_general_models_parts_are_aligned_and_checked():
    strata = read(frame())
    h = pd.Series({"c": 3, "a": 1, "b": 2})
    assert bs.GeneralModel(strata, h=h).population.h.tolist() == [1, 2, 3]
    with pytest.raises(bs.DataError, match=r"T is singular.*'b'"):
        bs.GeneralModel(strata, T=np.ones((3, 3)))
    with pytest.raises(bs.DataError, match="T is not positive in stratum 'c'"):
        bs.GeneralModel(strata, T=[1, 1, 0])


def test_limits_are_refused_before_any_work():
    with pytest.raises(bs.DataError, match="past the limit"):
        bs.Strata(np.broadcast_to(1.0, limits.STRATA + 1), np.broadcast_to(1.0, limits.STRATA + 1))
    with pytest.raises(bs.DataError, match=r"past the limit.*exact"):
        bs.Model1(read(frame())).sample(draws=10**9)


@pytest.mark.parametrize("dtype", ["bool", "boolean", "bool[pyarrow]"])
def test_a_series_of_true_and_false_is_aligned_by_label(dtype):
    census = pd.Series([False, False, True], ["c", "b", "a"], dtype)
    strata = bs.Strata([1, 2, 3], [0, 1, 1], label=["a", "b", "c"], census=census)
    assert strata.census.tolist() == [True, False, False]


def test_periods_are_not_taken_for_their_count_since_1970():
    years = pd.Series(pd.period_range("2020", periods=3, freq="Y"))
    with pytest.raises(bs.DataError, match=r"'year' holds period"):
        bs.Strata([1, 2, 3], [1, 1, 1], covariates={"year": years})


def test_a_groupby_on_two_columns_can_be_labelled_and_weighted():
    keys = pd.MultiIndex.from_product([["north", "south"], [1, 2]])
    mean, names = pd.Series([1.0, 2, 3, 4], keys), pd.Series(list("pqrs"), keys)
    assert list(bs.Strata(mean, [1] * 4, label=names[::-1]).labels) == list("pqrs")
    strata = bs.Strata(mean.to_numpy(), [1] * 4, weight=mean[::-1], label=list(keys))
    assert strata.weight == pytest.approx([0.1, 0.2, 0.3, 0.4])


def test_a_whole_number_is_one_label_whatever_its_type():
    strata = bs.Strata([1, 2, 3], [0, 1, 1], label=[1.0, 2.0, 2.5], census=[1])
    assert list(strata.labels) == ["1", "2", "2.5"]
    assert strata.census.tolist() == [True, False, False]
