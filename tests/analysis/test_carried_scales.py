import pytest

import bayestransport as bt
from tests.analysis.sensitivity_cases import groups, risk_fit


def test_20_to_10_percent_at_a_baseline_of_4():
    table = bt.baseline_scales(bt.transport(risk_fit(), groups(), baseline=bt.Baseline(mean=0.04)))
    rows = table.loc["1 vs 0"]
    assert rows["possible"].to_dict() == {"difference": False, "ratio": True, "odds_ratio": True}
    assert rows["treated"].tolist()[1:] == pytest.approx([0.02, 0.01818], abs=2e-5)
    assert rows.loc["difference"].drop("possible").isna().all()
    assert "impossible" in repr(table)


def test_it_needs_a_baseline():
    with pytest.raises(bt.BayesTransportError, match="baseline="):
        bt.baseline_scales(bt.transport(risk_fit(), groups()))
