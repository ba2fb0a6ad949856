import numpy as np
import pandas as pd
import pytest

from bayestransport import BayesTransportError, BayesTransportWarning, Target
from bayestransport.populations.inputs import reading, rows
from bayestransport.populations.resolve import resolve, sample_rows
from tests.populations.toys import Probe, exact, reference_of, share_draws

SEX = reference_of({"sex": ["male", "female"]})


def people(size):
    rng = np.random.default_rng(size)
    age = rng.integers(0, 4, size)
    return pd.DataFrame(
        {"age": 1.0 * age, "sex": np.where(rng.random(size) < 0.2 * (age + 1), "male", "female")}
    )


def test_counts_equal_repeated_rows_but_for_the_pseudo_count():
    data = people(500)
    reference = reference_of(data)
    from_rows = exact(Target.from_rows(data), reference)
    counted = exact(Target.from_counts(data.value_counts().reset_index(), count="count"), reference)
    pd.testing.assert_frame_equal(from_rows.points, counted.points)
    np.testing.assert_allclose(counted.shares.concentration, from_rows.shares.concentration + 1 / 8)
    assert from_rows.size == counted.size == 500
    assert from_rows.error == 0


def test_order_of_rows_and_columns_and_units_change_nothing():
    data = people(300)
    other = data.sample(frac=1, random_state=0)[["sex", "age"]]
    first, second = (exact(Target.from_rows(d), reference_of(d)) for d in (data, other))
    pd.testing.assert_frame_equal(first.points, second.points)
    assert first.digest == second.digest
    assert first.digest != exact(Target.from_rows(data[1:]), reference_of(data)).digest
    months = data.assign(age=12 * data["age"] + 1)
    third = exact(Target.from_rows(months), reference_of(months))
    np.testing.assert_array_equal(share_draws(first, range(8)), share_draws(third, range(8)))


def test_a_model_with_no_columns_has_one_point():
    population = exact(Target.from_rows(people(50)), SEX, columns=())
    np.testing.assert_array_equal(share_draws(population, [3], 4), 3)
    assert sample_rows(Target.from_rows(people(50)), SEX, columns=())[1].tolist() == [1]


def test_extra_columns_ride_along_with_their_blanks_and_feed_the_segments():
    data = pd.DataFrame({"Sex": ["male"] * 3 + ["female"], "Town": ["a", None, "a", "b"]})
    population = exact(
        Target.from_rows(data), SEX, extra=["town"], segment=lambda f: f["town"].isna().to_numpy()
    )
    assert population.shares.mean @ population.segments == 0.25
    assert len(population.points) == 3
    assert not population.warnings
    with pytest.raises(BayesTransportError, match="Did you mean 'Town'"):
        exact(Target.from_rows(data), SEX, extra=["twon"])


@pytest.mark.parametrize(
    ("trial", "target"),
    [
        (["male", "female"], ["M", "F"]),
        (["male", "female"], ["male", "F"]),
        (["male", "female"], ["male", "femal"]),
        (["male", "female"], ["mael", "female"]),
        (["non-smoker", "smoker"], ["nonsmoker", "smoker"]),
        (["50-70", "<50"], ["50 - 70", "<50"]),
    ],
)
def test_other_spellings_are_refused_with_both_level_sets(trial, target):
    with pytest.raises(BayesTransportError, match=r"target has.*trial has") as error:
        exact(Target.from_rows({"g": target}), reference_of({"g": trial}))
    assert all(repr(level) in str(error.value) for level in [*trial, *target])


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ("day", "evening"),
        ("male", "female"),
        ("site 1", "site 11"),
        ("siteA", "siteB"),
        ("stage II", "stage III"),
        ("employed", "unemployed"),
        ("Austria", "Australia"),
        ("<50", ">50"),
        ("1-10", "11-0"),
        ("A", "AB"),
        ("A+", "A-"),
        ("control", "C"),
    ],
)
def test_a_level_that_is_truly_new_becomes_a_later_category(known, new):
    other = "B" if new == "C" else "zzz"
    reference = reference_of({"g": [known, other]})
    population = exact(Target.from_rows({"g": [known, new]}), reference)
    assert population.points["g"].cat.categories.tolist() == [*reference.covariates[0].levels, new]


@pytest.mark.parametrize("name", ["agee", "age_years", "Age (y)"])
def test_a_near_miss_of_a_column_is_never_filled_in(name):
    data = people(100)
    with pytest.raises(BayesTransportError, match="rename it to 'age'"):
        exact(Target.from_rows(data.rename(columns={"age": name})), reference_of(data))


def with_blanks(size):
    """The old leave sex blank more often, so complete rows have too few men."""
    data = people(size)
    blank = np.random.default_rng(1).random(size) < 0.2 * data["age"]
    return data.assign(sex=data["sex"].mask(blank)), reference_of(data)


def test_blanks_are_filled_given_the_known_columns_with_their_uncertainty():
    data, reference = with_blanks(2000)
    with pytest.warns(BayesTransportWarning, match=f"{data['sex'].isna().sum()} of 2,000 people"):
        population = exact(Target.from_rows(data), reference)
    assert list(population.points) == ["age", "sex"]
    known = data.dropna()
    by_age = (known["sex"] == "male").groupby(known["age"])
    share, risk = data["age"].value_counts(normalize=True).sort_index(), by_age.mean()
    variance = (share**2 * risk * (1 - risk) / by_age.size()).sum()
    variance += share @ (risk - share @ risk) ** 2 / 2000
    draws = share_draws(population, population.points["sex"] == "male")
    assert draws.mean() == pytest.approx(share @ risk, abs=0.003)
    assert draws.std() == pytest.approx(np.sqrt(variance), rel=0.1)


def test_blanks_can_be_dropped_or_refused():
    data, reference = with_blanks(200)
    with pytest.warns(BayesTransportWarning, match="were dropped"):
        population = exact(Target.from_rows(data, missing="drop"), reference)
    assert population.size == len(data.dropna())
    assert population.shares.concentration.sum() == population.size
    with pytest.raises(BayesTransportError, match="missing='raise'"):
        exact(Target.from_rows(data, missing="raise"), reference)
    with pytest.raises(BayesTransportError, match="nothing but blanks in 'sex'"):
        exact(Target.from_rows(data.assign(sex=None)), reference)


def test_an_absent_column_follows_the_trial_given_a_helper_column():
    trial = people(4000)
    target = Target.from_shares({"age": [0, 3], "p": [0.1, 0.9]}, share="p")
    with pytest.warns(BayesTransportWarning, match="lacks 'sex'.*given 'age'"):
        population = exact(target, reference_of(trial), columns=["sex"], given=["age"])
    male = (trial["sex"] == "male").groupby(trial["age"]).mean()
    draws = share_draws(population, population.points["sex"] == "male")
    assert population.filled == ("sex",)
    assert draws.mean() == pytest.approx(0.1 * male[0] + 0.9 * male[3], abs=0.005)
    assert draws.std() == pytest.approx(0.906 * np.sqrt(0.16 / 2000), rel=0.25)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_large_target_with_blanks_is_filled_and_thinned(streamed, monkeypatch):
    rng = np.random.default_rng(0)
    full = pd.DataFrame({"a": np.sort(rng.normal(size=12_000))})
    full["b"] = full["a"] + rng.normal(size=12_000)
    data = full.assign(b=full["b"].mask((full["a"] > 0) & (rng.random(12_000) < 0.6)))
    if streamed:
        monkeypatch.setattr(rows, "BLOCK_ROWS", 3000)
        monkeypatch.setattr(reading, "MERGED_PATTERNS", 2500)
    with pytest.warns(BayesTransportWarning, match="were filled"):
        population = resolve(Target.from_rows(data), reference_of(full), probe=Probe("ab"), seed=1)
    assert list(population.points) == ["a", "b"]
    assert len(population.points) <= 2048
    draws = share_draws(population, population.points["b"])
    # The blanks add 0.5**2 * (1 / 2400 - 1 / 6000) to a complete sample's variance.
    assert draws.mean() == pytest.approx(full["b"].mean(), abs=4 * 0.008)
    assert draws.std() == pytest.approx(np.sqrt(2 / 12_000 + 0.008**2), rel=0.15)


def test_the_sample_for_support_is_everything_when_small_and_ignores_row_order():
    data = people(500)
    frame, weights = sample_rows(Target.from_rows(data), reference_of(data))
    assert len(frame) == 8
    assert weights @ frame["age"] == pytest.approx(data["age"].mean())

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=20_000)}).assign(w=lambda d: np.exp(d["x"]))
    (frame, weights), (other, _) = (
        sample_rows(Target.from_rows(d, weights="w"), reference_of(data[["x"]]))
        for d in (data, data[::-1])
    )
    pd.testing.assert_frame_equal(frame, other)
    assert len(frame) == 4096
    assert weights @ frame["x"] == pytest.approx(np.average(data["x"], weights=data["w"]), abs=0.06)


def test_levels_that_appear_late_in_a_parquet_file(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_ROWS", 10)
    data = pd.DataFrame({"sex": ["other"] * 10 + ["male"] * 25 + ["declined"] * 5, "x": 1})
    data.to_parquet(tmp_path / "t.parquet", row_group_size=7)
    population = exact(Target.from_rows(tmp_path / "t.parquet"), SEX)
    assert population.points["sex"].cat.categories[:2].tolist() == ["female", "male"]
    counts = dict(zip(population.points["sex"], population.shares.concentration, strict=True))
    assert counts == {"male": 25, "other": 10, "declined": 5}
    assert Target.from_rows(tmp_path / "t.parquet", subset="sex == 'declined'").size == 5


@pytest.mark.parametrize("n", [None, 50])
def test_summaries_are_met_and_are_uncertain_only_with_n(n):
    rng = np.random.default_rng(0)
    trial = people(500).assign(age=rng.normal(50, 8, 500), visits=rng.poisson(2, 500))
    summaries = {"age": {"mean": 55, "sd": 6}, "I(visits > 2)": 0.4}
    target = Target.from_summaries(summaries, n=n)
    assert target.has("visits")
    with pytest.warns(BayesTransportWarning, match="lacks 'sex'"):
        population = resolve(
            target, reference_of(trial), probe=Probe(["visits"]), given=["age"], seed=1
        )
    assert population.size == n
    assert population.shares.mean @ (population.points["visits"] > 2) == pytest.approx(0.4)
    draws = share_draws(population, population.points["age"])
    assert draws.mean() == pytest.approx(55, abs=0.06)
    assert draws.std() == pytest.approx(6 / np.sqrt(n + 1) if n else 0, rel=0.05, abs=0.04)
