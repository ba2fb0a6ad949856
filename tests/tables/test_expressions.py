import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayestransport.core.errors import BayesTransportError
from bayestransport.tables.formulas.expressions import columns_in, condition, evaluate, parse_term

COLUMNS = ["a", "b", "Age", "BMI (kg/m2)", "x:y", "age.years", "class"]
LEARNED = ["bs(x, df=5)", "cr(x, df=4)", "poly(x, 3)", "center(x)", "I(scale(log(x))**2)"]


@pytest.fixture
def people():
    return pd.DataFrame(
        {
            "age": [70, 50, np.nan, 80],
            "region": pd.Categorical(["North", "South", "North", None]),
            "ill": [True, False, True, False],
        }
    )


@pytest.fixture
def trial():
    return pd.DataFrame({"x": np.random.default_rng(0).gamma(4, 10, 60).round()})


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("age", [("Age",)]),
        ("x:y", [("x:y",)]),
        ("BMI (kg/m2)", [("BMI (kg/m2)",)]),
        ("b:a", [("b", "a")]),
        ("a*b", [("a",), ("b",), ("a", "b")]),
        ("(a + b)**2", [("a",), ("b",), ("a", "b")]),
        ("(a + b):class", [("a", "class"), ("b", "class")]),
        ("`x:y`:age.years + a + A", [("a",), ("x:y", "age.years")]),
        ("bs(age, df=4):a", [("bs(age, df=4)", "a")]),
        ("I(a == ':)') + b", [("I(a == ':)')",), ("b",)]),
    ],
)
def test_terms(text, terms):
    assert parse_term(text, COLUMNS) == terms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee", "Did you mean 'Age'"),
        ("log(agee):a", "Did you mean 'Age'"),
        ("a**2", r"I\(x\*\*2\)"),
        ("(a)^2", r"I\(x\*\*2\)"),
        ("a > 2", r"inside I\("),
        ("a - b", r"inside I\("),
        ("a +", "cannot be read"),
        ("log(a", "cannot be read"),
        ("I(2)", "uses no column"),
        ("", "must be a column name"),
        ("*".join("ab" * 20), "more than 1,000 terms"),
    ],
)
def test_bad_terms(text, message):
    with pytest.raises(BayesTransportError, match=message):
        parse_term(text, COLUMNS)


def test_columns_in():
    found = columns_in("I(log(`BMI (kg/m2)`) * age + age.years + AGE)", COLUMNS)
    assert found == ("BMI (kg/m2)", "Age", "age.years")


@pytest.mark.parametrize(
    "text",
    [
        "print(x)",
        "I(x.mean())",
        "I(x.values)",
        "np.sort(x)",
        "I(x[0])",
        "I((lambda: x)())",
        "I([v for v in x])",
        "I(f'{x}')",
        "I((y := x))",
        "log(x, out=x)",
        "log(*x)",
        "bs(x, df=len(x))",
        "I(x * 'a')",
        "I(x ** 1000)",
        "I(x + 9**9**9)",
        "bs(x, df=1000000)",
        "poly(x, 500)",
        "I(" + "-" * 500 + "x)",
    ],
)
def test_only_listed_operations_are_evaluated(text, trial):
    with pytest.raises(BayesTransportError):
        evaluate(text, trial, {})


def test_arithmetic_keeps_blanks(people):
    assert_allclose(evaluate("I((age - 60)^2 / 2)", people, {}), [50, 50, np.nan, 200])
    assert_allclose(evaluate("np.maximum(age, 60)", people, {}), [70, 60, np.nan, 80])
    assert_allclose(evaluate("I(age * (region == 'north'))", people, {}), [70, 0, np.nan, np.nan])
    assert evaluate("I(age > 60)", people, {}).tolist() == [True, False, pd.NA, True]
    assert list(evaluate("C(age)", people, {}).cat.categories) == [50, 70, 80]


def test_a_result_that_is_not_finite_names_its_row(people):
    with pytest.raises(BayesTransportError, match="no finite value for 0, in row 2"):
        evaluate("I(log(age - 50) > 1)", people, {})


def test_transforms_of_similar_columns_keep_their_own_state():
    frame = pd.DataFrame({"t": [0.0, 2.0], "T": [10.0, 30.0]})
    assert_allclose(evaluate("I(center(t) + center(T))", frame, {}), [-11, 11])


@pytest.mark.parametrize("text", LEARNED)
def test_state_is_json_and_frozen(text, trial):
    state = {}
    whole = np.asarray(evaluate(text, trial, state))
    stored = json.loads(json.dumps(state))
    part = evaluate(text, trial[:3].rename(columns=str.upper), stored)
    assert_allclose(part, whole[:3], atol=1e-12)
    assert stored == state
    blank = np.asarray(evaluate(text, pd.DataFrame({"x": [np.nan, 30]}), stored))
    assert np.isnan(blank[0]).all()
    assert np.isfinite(blank[1]).all()


@pytest.mark.parametrize("text", LEARNED)
def test_counts_equal_repeated_rows(text, trial):
    counts = np.random.default_rng(1).integers(0, 5, len(trial))
    counted, repeated = {}, {}
    evaluate(text, trial, counted, weights=counts)
    evaluate(text, trial.loc[trial.index.repeat(counts)][::-1], repeated)
    assert counted == repeated


@pytest.mark.parametrize("text", LEARNED[:3])
def test_bases_do_not_depend_on_units(text, trial):
    assert_allclose(evaluate(text, trial * 1e4 + 1e6, {}), evaluate(text, trial, {}), atol=1e-9)


def test_bases_agree_with_formulaic(trial):
    from formulaic import model_matrix

    for text, factor in [("bs(x, df=6)", 1), ("scale(x)", 1), ("poly(x, 3)", len(trial) ** 0.5)]:
        ours = np.asarray(evaluate(text, trial, {})).reshape(len(trial), -1)
        assert_allclose(ours, factor * model_matrix(f"0 + {text}", trial), atol=1e-9)


def test_splines_beyond_the_trial(trial):
    beyond = pd.DataFrame({"x": trial["x"].max() + np.array([0, 10, 20])})
    held, straight = {}, {}
    evaluate("bs(x, df=4)", trial, held)
    inside = evaluate("cr(x, df=3)", trial, straight)
    assert_allclose(evaluate("bs(x, df=4)", beyond, held), [[0, 0, 0, 1]] * 3)
    # A natural spline reproduces a straight line everywhere.
    line = np.linalg.lstsq(np.c_[np.ones(len(trial)), inside], trial["x"])[0]
    assert_allclose(line[0] + evaluate("cr(x, df=3)", beyond, straight) @ line[1:], beyond["x"])


def test_a_damaged_state_is_not_relearned(trial):
    with pytest.raises(BayesTransportError, match="damaged"):
        evaluate("center(x)", trial, {"learned": True})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age > 65 and region == 'north'", [1, 0, 0, 0]),
        ("age > 65 & region == ' NORTH'", [1, 0, 0, 0]),
        ("age > 65 | region == 'north'", [1, 0, 1, 1]),
        ("region != 'north'", [0, 1, 0, 0]),
        ("not age > 65", [0, 1, 0, 0]),
        ("50 < age <= 70", [1, 0, 0, 0]),
        ("age not in [50, -1]", [1, 0, 0, 1]),
        ("region in ['south', 'north']", [1, 1, 1, 0]),
        ("~ill", [0, 1, 0, 1]),
        ("ill == TRUE", [1, 0, 1, 0]),
        ("ill", [1, 0, 1, 0]),
    ],
)
def test_conditions(text, expected, people):
    assert_array_equal(condition(text, people, argument="where"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("region == 'nrth'", "Did you mean 'North'"),
        ("region > 'North'", "no order"),
        ("age", "not true or false"),
        ("age = 5", "compare with =="),
        ("region == north", "not a column"),
        ("region > 1", "not a number"),
    ],
)
def test_bad_conditions(text, message, people):
    with pytest.raises(BayesTransportError, match=f"where=.*{message}"):
        condition(text, people, argument="where")


def test_a_batch_may_lack_a_label(people):
    assert not condition("region == 'east'", people, argument="subset", check_labels=False).any()


def test_single_precision_columns_meet_the_threshold_they_show():
    frame = pd.DataFrame({"dose": np.array([0.1, 0.2, 0.7], dtype=np.float32)})
    for text, expected in [("> 0.1", [0, 1, 1]), ("== 0.2", [0, 1, 0]), (">= 0.7", [0, 0, 1])]:
        assert_array_equal(condition(f"dose {text}", frame, argument="where"), expected)


def test_a_single_factor_does_not_import_formulaic():
    script = (
        "import sys; from bayestransport.tables.formulas.expressions import parse_term;"
        "parse_term('a', ['a']); parse_term('log(a)', ['a']); print('formulaic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
