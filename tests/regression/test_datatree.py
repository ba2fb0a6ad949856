import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestransport as bt
from bayestransport.outcomes.likelihoods.pointwise import FamilyPointwise
from tests import simulate
from tests.checks import fitted
from tests.harbor import harbor_fit, harbor_rows, harbor_trial, ridge

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::RuntimeWarning")


def test_arviz_works_on_a_result():
    idata = bt.transport(harbor_fit(harbor_rows(200)), ridge()).idata
    assert az.summary(idata, round_to=2).loc[
        "target_effect_statistical[tutoring]", "mean"
    ] == pytest.approx(7.6, abs=0.05)
    assert az.loo(idata).p == pytest.approx(6, abs=1.5)
    assert az.plot_forest(idata, var_names=["target_effect"]).get_viz("figure").axes
    assert az.plot_ppc_dist(idata, num_samples=3).get_viz("figure").axes


@pytest.mark.parametrize(
    "names", [None, ["modifier"], ["study_intercept", "study_effect"], ["sigma", "delta"]]
)
def test_arviz_labels_every_row_of_its_summary_rightly(names):
    rows = simulate.trial_rows("gaussian", sites=3).assign(arm=np.arange(600) % 3)
    result = simulate.carried(
        fitted(simulate.trial("gaussian", rows, study="site", control=0), modifiers=["x", "group"])
    )
    posterior, table = (
        result.idata.posterior,
        az.summary(result.idata, var_names=names, kind="stats", round_to="none"),
    )
    for name in names or posterior:
        for labels, mean in (
            posterior[name].mean(("chain", "draw")).expand_dims(_=[0]).to_series().items()
        ):
            label = (
                f"{name}[{', '.join(map(str, labels[1:]))}]" if isinstance(labels, tuple) else name
            )
            assert table.loc[label, "mean"] == pytest.approx(mean, abs=1e-9)


def test_groups_for_each_person_wait_until_they_are_read(monkeypatch):
    rows = harbor_rows(200)
    fit = fitted(harbor_trial(rows))
    with monkeypatch.context() as patched:
        patched.setattr(FamilyPointwise, "log_likelihood", lambda *_: pytest.fail("computed early"))
        assert "log_likelihood" in repr(fit.idata.copy())
    draw = fit.idata.posterior.isel(chain=1, draw=5)
    treated = (rows["arm"] == "tutoring").to_numpy()
    mean = float(draw["intercept"]) + (treated - 0.5) * draw["treatment_effect"].item()
    expected = stats.norm.logpdf(rows["score"], mean, draw["sigma"].to_numpy()[treated.astype(int)])
    np.testing.assert_allclose(fit.idata.log_likelihood["score"][1, 5], expected)


def test_a_count_is_that_many_people_in_leave_one_out():
    rows = simulate.trial_rows("binomial")[["y", "arm", "group"]]
    counted = simulate.trial("binomial", rows.value_counts().reset_index(), count="count")
    one, other = (
        az.loo(fitted(trial, modifiers="group").idata)
        for trial in (counted, simulate.trial("binomial", rows))
    )
    assert one.elpd == pytest.approx(other.elpd)


@pytest.mark.parametrize("family", ["poisson", "survival"])
def test_predictions_resemble_the_data(family):
    rows = simulate.trial_rows(family)
    predicted = fitted(
        simulate.trial(family, rows), modifiers="x", draws=200
    ).idata.posterior_predictive["y"]
    # Nobody is censored before 0.5.
    shares = (predicted < 0.5).mean("person")
    assert abs(shares.mean() - (rows["y"] < 0.5).mean()) < 3 * shares.std()


def test_a_fit_can_go_to_another_process_after_its_idata_was_read():
    fit = harbor_fit(harbor_rows(200))
    expected = fit.idata.posterior_predictive["score"].to_numpy()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fit)).idata.posterior_predictive["score"], expected
    )


def test_predicted_times_are_censored_as_the_observed_were():
    rng = np.random.default_rng(0)
    time, end = rng.exponential(10, 400), rng.uniform(2, 12, 400)
    rows = pd.DataFrame({"arm": np.arange(400) % 2, "t": np.minimum(time, end), "e": time < end})
    idata = fitted(bt.Trial(rows, outcome="t", event="e", treatment="arm")).idata
    means = idata.posterior_predictive["t"].mean("person")
    assert float(means.mean()) == pytest.approx(rows["t"].mean(), abs=2 * float(means.std()))
