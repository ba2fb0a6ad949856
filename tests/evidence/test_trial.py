import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.checks import fitted
from tests.harbor import harbor_rows, harbor_trial, ridge

ROWS = harbor_rows(200)


@pytest.mark.parametrize(
    ("coding", "control"),
    [
        (lambda treated: treated.astype(int), None),
        (lambda treated: treated, None),
        (lambda treated: treated.astype("boolean"), None),
        (lambda treated: treated.astype(float), 0),
        (lambda treated: treated.map({True: 1, False: 2}), 2),
        (lambda treated: treated.map({True: "drug", False: "None"}), "None"),
        (
            lambda treated: pd.Categorical(treated.map({True: "b", False: "z"}), ["b", "q", "z"]),
            "z",
        ),
    ],
)
def test_every_coding_of_the_treatment_gives_the_same_draws(coding, control):
    rows = ROWS.assign(arm=coding(ROWS["arm"] == "tutoring"))
    trial = bt.Trial(rows, outcome="score", treatment="arm", control=control)
    expected = fitted(harbor_trial(ROWS), modifiers="prep").draws.coefficients
    np.testing.assert_allclose(fitted(trial, modifiers="prep").draws.coefficients, expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"outcome": "scroe"}, "outcome='scroe'.*Did you mean 'score'"),
        ({"arm": "usual"}, {}, "treatment='arm' has only one arm"),
        ({}, {"control": "usal"}, "control='usal'.*Did you mean 'usual'"),
        ({}, {"control": None}, "control= is needed"),
        ({"score": 3.5}, {}, "outcome='score' is constant"),
        ({"score": [np.inf, *range(199)]}, {}, "row 1 .*infinite"),
        ({"score": np.arange(200) % 4}, {}, "family= is needed"),
        ({}, {"family": "gausian"}, "Did you mean 'gaussian'"),
        ({}, {"family": "binomial"}, "row 1 .*must be 0 or 1"),
        ({}, {"family": "poisson"}, "whole number"),
        ({"score": np.arange(200.0)}, {"family": "gamma"}, "is 0 in row 1 .*above 0"),
        ({"n": 0.5}, {"count": "n"}, "count='n' is 0.5"),
        ({"t": 1.0}, {"exposure": "t", "family": "gaussian"}, "exposure='t' does not apply"),
        ({"t": 1.0}, {"exposure": "t"}, "family= is needed with exposure='t'"),
        ({"d": 2}, {"event": "d"}, "event='d' is 2"),
        (
            {"d": 1, "score": np.arange(200) - 1},
            {"event": "d", "study": "prep"},
            "-1 in row 1 .study 'less'",
        ),
        ({}, {"study": "arm"}, "both name the column 'arm'"),
        ({}, {"better": "more"}, "better='more'"),
        (
            {"score": np.where(ROWS["arm"] == "usual", np.nan, ROWS["score"])},
            {"missing": "raise"},
            "100 of 200",
        ),
    ],
)
def test_bad_input_names_the_argument_and_the_value(change, options, message):
    options = {"outcome": "score", "treatment": "arm", "control": "usual"} | options
    with pytest.raises(bt.BayesTransportError, match=message):
        bt.Model(bt.Trial(ROWS.assign(**change), **options))


def test_blanks_are_dropped_and_counted_by_arm_and_a_blank_arm_is_not_the_control():
    rows = ROWS.copy()
    rows.loc[[0, 2], "score"] = np.nan
    rows.loc[[1, 3, 5], "arm"] = None
    rows.loc[7, "prep"] = None
    with pytest.warns(bt.BayesTransportWarning) as caught:
        fit = fitted(harbor_trial(rows, missing="drop"), modifiers="prep")
    result = bt.transport(fit, ridge())
    assert result.dropped == {"usual": 2, "tutoring": 1, "no arm recorded": 3}
    assert list(result.warnings) == [str(warning.message) for warning in caught]
    complete = fitted(harbor_trial(rows.dropna()), modifiers="prep")
    np.testing.assert_allclose(fit.draws.coefficients, complete.draws.coefficients)


def test_a_blank_in_an_unused_column_drops_nobody():
    assert (
        len(bt.Model(harbor_trial(ROWS.assign(note=np.nan)), modifiers="prep").participants) == 200
    )


def test_the_users_frame_is_neither_changed_nor_watched():
    rows = ROWS.copy()
    trial = harbor_trial(rows)
    pd.testing.assert_frame_equal(rows, ROWS)
    rows["prep"] = "less"
    assert trial.data["prep"].nunique() == 2
