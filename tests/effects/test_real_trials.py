import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.checks import assert_mean, assert_same_distribution, fitted

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
WIDE = bt.Prior("Normal", sigma=10)


@pytest.mark.parametrize(
    ("file", "everyone", "outside"),
    [("rct", 0.064038, 0.058573), ("confounded", 0.048949, 0.042574)],
)
def test_zepid_g_formula(shared, file, everyone, outside):
    rows = pd.read_csv(shared / f"data/zepid_generalize/{file}.csv")
    trial = bt.Trial(rows.query("S == 1"), outcome="Y", treatment="A")
    # The published model has the product of L and W squared in the treated arm only.
    terms = {"prognostic[L:I(W**2)]": bt.Prior("Normal", sigma=1e-6)}
    fit = fitted(
        trial,
        modifiers="L * I(W**2)",
        priors=bt.Priors(effect=WIDE, prognostic=WIDE, modifiers=WIDE, terms=terms),
    )
    for people, published in ((rows, everyone), (rows.query("S == 0"), outside)):
        effect = bt.transport(fit, bt.Target.from_rows(people), unmeasured=None).effect()
        assert abs(effect.mean() - published) < effect.std() / 3


def test_star_allows_for_classes(shared):
    path = shared / "data/star/kindergarten.csv"

    def effect(engine="auto", draws=1000, **roles):
        fit = fitted(
            bt.Trial(path, outcome="score_k", treatment="small", study="gkschid", **roles),
            engine=engine,
            draws=draws,
        )
        assert not fit.diagnostics.divergences
        return bt.transport(fit, bt.Target.from_rows(path)).effect(uncertainty="statistical")

    by_class = effect(cluster="gktchid")
    assert_mean(by_class, 15.5, slack=0.5)
    assert 3.5 < by_class.std() < 4.8
    assert_same_distribution(by_class, effect("nuts", 500, cluster="gktchid"))


def test_aspirin_from_the_other_countries_to_the_uk(shared):
    rows = pd.read_csv(shared / "data/ist/ist.csv")
    uk = rows.query("COUNTRY == 'UK'")
    trial = bt.Trial(
        rows.drop(uk.index), outcome="dead_or_dependent_6m", treatment="aspirin", study="COUNTRY"
    )
    fit = fitted(trial, modifiers=["AGE", "SEX", "RCONSC", "STYPE", "RSBP"])
    assert (fit.engine, fit.diagnostics.ok) == ("direct", True)
    result = bt.transport(fit, bt.Target.from_rows(uk))
    assert result.support.unsupported_share < 0.01
    observed = uk.groupby("aspirin")["dead_or_dependent_6m"].mean()
    lower, upper = np.quantile(result.effect(), [0.025, 0.975])
    assert lower < observed[1] - observed[0] < upper


def test_nsw_to_cps_is_refused():
    causaldata = pytest.importorskip("causaldata")
    columns = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    fit = fitted(
        bt.Trial(causaldata.nsw_mixtape.load_pandas().data, outcome="re78", treatment="treat"),
        modifiers=columns,
    )
    target = bt.Target.from_rows(causaldata.cps_mixtape.load_pandas().data)
    with pytest.raises(bt.BayesTransportError, match="does not cover"):
        bt.transport(fit, target)
    assert bt.transport(fit, target, unsupported="extrapolate").support.ess < 3
