import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.analysis.sensitivity_cases import groups, logit_result, risk_fit
from tests.harbor import harbor_fit, harbor_rows, harbor_trial, ridge


def normal(mu, sigma):
    return bt.Prior("Normal", mu=mu, sigma=sigma)


@pytest.mark.parametrize(
    ("prior", "diagnosis"),
    [(None, "hardly matters"), (normal(0, 0.4), "conflict"), (normal(3.6, 0.02), "strong prior")],
)
def test_power_scaling_tells_the_three_cases_apart(prior, diagnosis):
    model = bt.Model(
        harbor_trial(harbor_rows(noise=8)), prognostic="prep", priors=bt.Priors(effect=prior)
    )
    row = bt.power_scaling(bt.transport(bt.fit(model, seed=1), ridge())).iloc[0]
    assert diagnosis in row["diagnosis"]
    assert prior is None or row["strongest"] == "treatment_effect"


def test_power_scaling_of_a_loaded_result(tmp_path):
    result = logit_result()
    result.save(tmp_path / "result.nc")
    loaded = bt.load(tmp_path / "result.nc")
    with pytest.raises(bt.BayesTransportError, match="evidence="):
        bt.power_scaling(loaded)
    again = bt.power_scaling(loaded, evidence=result.fit.model.evidence)
    pd.testing.assert_frame_equal(again, bt.power_scaling(result))


def test_the_prior_predictive_in_closed_form():
    priors = bt.Priors(
        intercept=normal(60, 5),
        effect=normal(2, 3),
        prognostic=normal(0, 1e-3),
        modifiers=normal(0, 8),
        terms={"sigma": bt.Prior("HalfNormal", sigma=12)},
    )
    draws = bt.prior_predictive(harbor_fit(priors=priors).model, ridge()).draws
    for column, mean, sd in [
        (("trial", "tutoring minus usual"), 2, 3),
        (("target", "tutoring minus usual"), 2, np.hypot(3, 0.5 * 8)),
        (("trial", "mean score, usual"), 60, 5),
        (("one participant", "score, usual"), 60, np.sqrt(25 + 144 + 0.16 * 16)),
    ]:
        assert draws[column].mean() == pytest.approx(mean, abs=4 * sd / 4000**0.5)
        assert draws[column].std() == pytest.approx(sd, rel=0.08)


def test_prior_risks_are_risks():
    draws = bt.prior_predictive(risk_fit(n=100).model, groups()).draws
    assert draws["target", "risk of y, 1"].between(0, 1).all()
    assert set(draws["one participant", "y, 0"]) == {0, 1}
