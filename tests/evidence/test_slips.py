import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayestransport as bt
from bayestransport.tables.codes import suspected_codes
from bayestransport.tables.tallies import count_column
from tests.populations.toys import exact, reference_of

pytestmark = pytest.mark.filterwarnings("error::bayestransport.core.errors.BayesTransportWarning")

RNG = np.random.default_rng(1)
ROWS = pd.DataFrame({"age": RNG.normal(55, 10, 600).round(), "arm": np.arange(600) % 2})
ROWS["bmi"] = RNG.normal(27, 4, 600).round(1)
ROWS["y"] = RNG.normal(66 + 3 * ROWS["arm"], 6).round(1)


def trial(rows=ROWS, **options):
    return bt.Trial(rows, **{"outcome": "y", "treatment": "arm"} | options)


def warns(match):
    return pytest.warns(bt.BayesTransportWarning, match=match)


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ("age", [999]),
        ("age", [-99] * 18),
        ("age", [998, 999]),
        ("age", [-1] * 5),
        ("y", [-99] * 9),
        ("y", [6500]),
    ],
)
def test_a_far_value_is_named_until_it_is_explained(column, codes):
    rows = ROWS.copy()
    rows.loc[1 : len(codes), column] = codes
    with warns(f"'{column}' holds {codes[0]}.* in row 2 .*missing_codes"):
        assert bt.Model(trial(rows, family="gaussian"), modifiers="age").description.warnings
    bt.Model(trial(rows, family="gaussian", missing_codes={column: []}), modifiers="age")
    stated = {column: [], "SPARE": codes}
    declared = trial(rows.assign(spare=rows[column]), family="gaussian", missing_codes=stated)
    assert declared.data["spare"].isna().sum() == len(codes)


@pytest.mark.parametrize(
    "values",
    [
        [*ROWS["age"][:20], 999],
        [*ROWS["age"][:100], *[999] * 200],
        [*np.exp(ROWS["bmi"] / 3), -99, -99, -99],
        [*ROWS["bmi"], *(100 * ROWS["bmi"][:12])],
        [*ROWS["arm"], 9, 9],
        [*[1, 2, 3, 4, 5] * 40, *[9] * 8],
        [*[1, 2, 3, 4, 5] * 40, *[-9] * 8],
        [*[0, 1, 2, 3] * 50, *[8, 9] * 6],
    ],
)
def test_codes_are_found_in_small_skewed_and_binary_columns(values):
    column = pd.Series(values, dtype=float)
    assert len(suspected_codes(column, column.to_numpy(), "")) == 1


def test_a_targets_codes_become_blanks():
    rows, reference = ROWS[["age"]].copy(), reference_of(ROWS[["age"]])
    rows.loc[4, "age"] = 999
    with warns("target, column 'age' holds 999 in row 5"):
        exact(bt.Target.from_rows(rows), reference)
    with warns("1 of 600 people"):
        kept = exact(
            bt.Target.from_rows(rows, missing_codes={"age": [999]}, missing="drop"), reference
        )
    assert kept.shares.mean @ kept.points["age"] == pytest.approx(ROWS["age"].drop(4).mean())


@pytest.mark.parametrize("size", [40, 2000])
def test_skewed_columns_are_seldom_suspected(size):
    rng = np.random.default_rng(size)
    makers = [
        lambda: rng.lognormal(8, 1.5, size),
        lambda: rng.pareto(2, size),
        lambda: rng.lognormal(8, 1, size) * (rng.random(size) < 0.2),
        lambda: rng.negative_binomial(0.3, 0.1, size),
        lambda: rng.poisson(0.2, size),
        lambda: rng.choice([0, 2.5, 5, 10, 40], size),
        lambda: rng.standard_t(3, size),
    ]
    columns = [pd.Series(make(), dtype=float) for make in makers for _ in range(100)]
    assert np.mean([bool(suspected_codes(c, c.to_numpy(), "")) for c in columns]) < 0.01


def test_people_counted_twice():
    for rows in (
        pd.concat([ROWS, ROWS]),
        pd.concat([ROWS, ROWS[:50]]).assign(id=lambda f: f.index),
    ):
        with warns(f"{len(rows) - 600} rows of 'trial' repeat others"):
            bt.Model(trial(rows))
    with warns("600 rows of 'a' and 'b' repeat"):
        bt.Model([trial(name="a"), trial(name="b")])
    visits = pd.concat([ROWS.assign(id=ROWS.index, y=ROWS["y"] + visit) for visit in range(3)])
    with warns("600 values of 'id' have several rows"):
        bt.Model(trial(visits))
    bt.Model(trial(ROWS.assign(y=ROWS["y"] > 68, bmi=ROWS["bmi"] > 30, copy=ROWS["arm"])))


def test_a_table_of_counts_is_not_people():
    census = pd.DataFrame({"old": [0, 0, 1, 1], "sex": list("fmfm"), "pop": [90, 80, 700, 650]})
    reference = reference_of({"old": [0.0, 1.0]})
    with warns("from_counts.*'pop'"):
        exact(bt.Target.from_rows(census), reference)
    exact(bt.Target.from_rows(census, weights="pop"), reference)
    cells = census.rename(columns={"old": "y", "sex": "arm"})
    with warns("give count='pop'"):
        bt.Model(trial(cells, control="f"))


def test_a_censoring_flag_is_not_an_event():
    rows = ROWS.assign(y=ROWS["y"].clip(upper=70), CNSR=ROWS["y"] >= 70)
    with pytest.raises(bt.BayesTransportError, match="'CNSR' is ADaM's censoring flag"):
        trial(rows, event="CNSR")
    with pytest.raises(bt.BayesTransportError, match="censoring flag"):
        bt.PublishedArms(rows, treatment="arm", time="y", event="CNSR")
    with warns("'status' is 1 for all .* at the last time"):
        trial(rows.assign(status=rows["CNSR"]), event="status")
    trial(rows.assign(status=~rows["CNSR"]), event="status")


@pytest.mark.parametrize("codings", [((0, 1), (1, 2)), (("M", "F"), ("male", "female"))])
def test_a_factor_coded_differently_in_two_studies(codings):
    halves = [
        half.assign(sex=np.where(half["bmi"] > 27, *coding), site=site)
        for site, half, coding in zip("ab", (ROWS[:300], ROWS[300:]), codings, strict=True)
    ]
    separate = [trial(half, name=half["site"].iloc[0]) for half in halves]
    for evidence in (separate, trial(pd.concat(halves), study="site")):
        with warns("'sex' holds .* in 'a' but .* in 'b'"):
            bt.Model(evidence, modifiers="sex")


def test_a_dose_is_not_arms():
    with pytest.raises(bt.BayesTransportError, match="27 different numbers"):
        trial(ROWS.assign(arm=np.arange(600) % 27 / 2), control=0)
    assert len(trial(ROWS.assign(arm=np.arange(600) % 5 * 2.5), control=0).arms) == 5


def test_a_number_declared_a_factor_has_levels_whatever_its_width():
    doses = np.array([0.1, 0.25, 0.7])
    model = bt.Model(trial(ROWS.assign(dose=np.tile(doses, 200))), modifiers="C(dose)")
    target = bt.Target.from_rows({"dose": [*doses.astype(np.float32).tolist(), 0.5]})
    points = exact(target, model.description.reference).points["dose"]
    assert list(points.cat.categories) == [0.1, 0.25, 0.7, 0.5]


def test_a_labelled_arm_may_be_named_by_its_code(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    path, labels = tmp_path / "a.dta", {"arm": {0: "Placebo", 1: "Drug"}}
    pyreadstat.write_dta(ROWS, str(path), variable_value_labels=labels)
    assert trial(path, control=0).control == "Placebo"
    assert bt.Target.from_rows(path, subset="arm").size == 300


@pytest.mark.parametrize("cells", [[[1], [2], [3]], [{"a": 1}, {"a": 2}, {"a": 3}]])
def test_an_unused_column_of_arrow_collections_is_no_obstacle(cells):
    codes = pd.arrays.ArrowExtensionArray(pa.array(cells))
    frame = pd.DataFrame({"codes": codes, "group": list("abc"), "n": [120, 340, 77]})
    assert count_column(frame, ["group"]) is None
