from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayestransport.core.errors import BayesTransportError
from bayestransport.tables.columns import (
    Covariate,
    conform,
    describe_covariate,
    find_column,
    match_column,
    numbers,
)


def test_columns_are_found_exactly_then_loosely():
    assert find_column(["Age ", "sex"], "age", argument="outcome") == "Age "
    assert match_column(["t", "T"], "T") == "T"
    assert match_column(["AGE", "Age"], "age") is None
    with pytest.raises(BayesTransportError, match="any of the columns 'AGE', 'Age'"):
        find_column(["AGE", "Age"], "age", argument="outcome")
    with pytest.raises(BayesTransportError, match=r"outcome='scor'.*Did you mean 'score'"):
        find_column(["score"], "scor", argument="outcome")
    with pytest.raises(BayesTransportError, match="outcome must be the name of a column"):
        find_column(["score"], ["score"], argument="outcome")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False, None], [1, 0, np.nan]),
        (pd.array([1, None], dtype="Int64"), [1, np.nan]),
        (pd.Categorical([5, 3, None]), [5, 3, np.nan]),
        (["Yes", "no", "NA"], [1, 0, np.nan]),
        (["7.1%", "30 %", "0"], [0.071, 0.3, 0]),
        (["1,234", "2.5", "\u22123"], [1234, 2.5, -3]),
        ([Decimal("1.5"), None], [1.5, np.nan]),
        ([None, None], [np.nan, np.nan]),
    ],
)
def test_numbers(values, expected):
    assert_array_equal(numbers(pd.Series(values), argument="outcome"), expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, "12 kg"], "'w' holds '12 kg' in row 3 .* not a number"),
        (["1,5", "2,5", "x"], "'x' in row 3"),
        ([1.0, np.inf], "inf in row 2 .* infinite"),
        (["12", "1,234"], "'1,234' in row 2 .* could be 1234 or 1.234"),
        (["1,5", "1,234"], "'1,5' in row 1 .* decimal point"),
        (["1.234", "1,5"], "not a number"),
        (["70%", "30"], "'30' in row 2 .* percentages"),
        (pd.to_datetime(["2020-01-01"]), "dates"),
        ([[1], [2]], "one value per cell"),
    ],
)
def test_what_is_not_a_number_is_named(values, message):
    with pytest.raises(BayesTransportError, match=message):
        numbers(pd.Series(values, name="w"), argument="outcome")


def test_numbers_do_not_alias_the_column():
    series = pd.Series([1.0, 2.0])
    numbers(series, argument="outcome")[0] = 9
    assert series[0] == 1


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([0, 1], None),
        (pd.array([1, 2.5], dtype=object), None),
        (["1.1", "1.10"], ("1.1", "1.10")),
        (["1", "2"], ("1", "2")),
        ([True, False], (False, True)),
        (["0-17", "18-64", "65+"], ("0-17", "18-64", "65+")),
        (pd.Categorical([2, 1], categories=[3, 2, 1]), (2, 1)),
    ],
)
def test_number_or_factor(values, levels):
    assert describe_covariate(pd.Series(values, name="x")) == Covariate("x", levels)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["40", "41", "90+"], r"'90\+' in row 3.*C\(x\)"),
        (["40", "forty", "41"], "'forty' in row 2"),
        ([str(age) for age in range(30)], "stored as text"),
        (["2020-01-31", "01/02/2020"], "dates"),
        ([np.nan, np.nan], "blank in every row"),
    ],
)
def test_doubtful_covariates_are_refused(values, message):
    with pytest.raises(BayesTransportError, match=message):
        describe_covariate(pd.Series(values, name="x"))


def test_a_declared_factor_may_mix_numbers_and_text():
    series = pd.Series(["1", "2", "3+"], name="x")
    assert describe_covariate(series, categorical=True).levels == ("1", "2", "3+")


def test_conform_puts_unseen_levels_last():
    frame = pd.DataFrame({"SEX": ["X", "male ", None], "age": ["4", "", "5"], "ill": [1, 0, 1]})
    covariates = [
        Covariate("sex", ("Male", "Female")),
        Covariate("age"),
        Covariate("ill", (False, True)),
    ]
    conformed = conform(frame, covariates, argument="target")
    assert list(conformed["sex"].cat.categories) == ["Male", "Female", "X"]
    assert conformed["sex"].cat.codes.tolist() == [2, 0, -1]
    assert_array_equal(conformed["age"], [4, np.nan, 5])
    assert conformed["ill"].tolist() == [True, False, True]
    pd.testing.assert_frame_equal(conform(conformed, covariates, argument="target"), conformed)


def test_conform_adds_a_number_to_boolean_levels():
    frame = pd.DataFrame({"ill": [2, 1, 0]})
    conformed = conform(frame, [Covariate("ill", (False, True))], argument="target")
    assert conformed["ill"].cat.codes.tolist() == [2, 1, 0]


def test_conform_names_a_missing_column():
    with pytest.raises(BayesTransportError, match=r"target has no column 'age'.*'aeg'"):
        conform(pd.DataFrame({"aeg": [1]}), [Covariate("age")], argument="target")
