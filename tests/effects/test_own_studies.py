"""A target with the trial's `study` column lives in those studies."""

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt

EFFECTS = dict(zip("abcde", np.linspace(-1, 3, 5), strict=True))


@pytest.fixture(scope="module")
def rows():
    """Allocation differs by state too, so that the baselines are regressed on it."""
    rng, size = np.random.default_rng(1), 3000
    state = np.arange(size) % 5
    table = pd.DataFrame({"state": np.array([*EFFECTS])[state], "x": rng.normal(size=size)})
    table["arm"] = (rng.random(size) < 0.3 + 0.1 * state).astype(int)
    mean = table["arm"] * table["state"].map(EFFECTS) + table["x"] + state
    time = rng.exponential(np.exp(-mean / 4)) ** (1 + state / 4)
    return table.assign(y=rng.normal(mean), time=time.clip(max=1), event=time < 1)


def fitted(rows, **roles):
    trial = bt.Trial(rows, treatment="arm", study="state", **roles)
    return bt.fit(bt.Model(trial, prognostic="x", flexible=False), seed=1, draws=125)


@pytest.fixture(scope="module")
def fit(rows):
    return fitted(rows, outcome="y")


def living_in(*states):
    table = pd.DataFrame({"state": states, "x": 0.0, "share": 1 / len(states)})
    return bt.Target.from_shares(table, share="share")


def test_people_of_one_study_have_its_effect_and_no_delta(fit, rows):
    result = bt.transport(fit, bt.Target.from_rows(rows.query("state == 'a'")[["state", "x"]]))
    assert abs(result.effect().mean() + 1) < 4 * result.effect().std() < 0.5
    np.testing.assert_array_equal(result.effect(), result.effect(uncertainty="statistical"))


@pytest.mark.parametrize("population", ["target", "trial"])
def test_effect_by_study_gives_each_its_own(fit, rows, population):
    result = bt.transport(fit, bt.Target.from_rows(rows[["state", "x"]]))
    table = bt.effect_by(result, "state", population=population)
    truth = table.index.get_level_values("state").map(EFFECTS)
    assert (abs(table["mean"] - truth) < 4 * table["sd"]).all()
    assert table["sd"].max() < 0.2
    assert "does not use" not in repr(table)


def test_only_other_labels_get_a_new_studys_draw(fit, rows):
    survival = fitted(rows[:1000], outcome="time", event="event")
    for own, options in ((fit, {}), (survival, {"quantity": bt.RestrictedMean(0.9)})):
        whole, *parts = (
            bt.transport(own, living_in(*states), **options)
            for states in (("a", "e", "new"), ("a",), ("e",), ("new",))
        )
        expected = np.mean([part.arm_means() for part in parts], axis=0)
        np.testing.assert_allclose(whole.arm_means(), expected, atol=1e-4)
    nowhere = bt.transport(fit, bt.Target.from_shares({"x": [0.0], "s": [1]}, share="s"))
    np.testing.assert_allclose(bt.transport(fit, living_in("new")).effect(), nowhere.effect())


def test_what_is_asked_of_the_result_follows(fit, rows, tmp_path):
    result = bt.transport(fit, living_in("a", "b", "new"))
    for state in ("a", "new"):
        person = bt.individual_effect(result, {"x": 0.0, "state": state})
        np.testing.assert_allclose(person.effect(), bt.transport(fit, living_in(state)).effect())
    parts = bt.explain_shift(result).droplevel("contrast")["mean"]
    assert parts["x"] == pytest.approx(0, abs=1e-9)
    assert parts["the study's own outcomes"] == pytest.approx(-1, abs=0.4)
    result.save(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(bt.load(tmp_path / "result.nc").summary(), result.summary())
    with pytest.raises(bt.BayesTransportError, match="live in several studies"):
        bt.individual_effect(result, {"x": 0.0})
    with pytest.raises(bt.BayesTransportError, match="nobody in the target lives there"):
        bt.individual_effect(result, {"x": 0.0, "state": "e"})
    with pytest.raises(bt.BayesTransportError, match="puts it in several studies"):
        bt.transport(fit, result.target, pilot=rows[:100])
