import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayestransport as bt
from bayestransport.regression.fitting import require_model
from bayestransport.storage import netcdf as storage
from tests import simulate
from tests.checks import fitted
from tests.harbor import harbor_fit, harbor_rows, harbor_trial, ridge


@pytest.fixture
def saved(tmp_path):
    harbor_fit().save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "survival"])
def test_a_loaded_fit_transports_as_the_original_does(family, tmp_path):
    trial = simulate.trial(family, simulate.trial_rows(family, sites=3), study="site")
    fit = fitted(trial, modifiers=["bs(x, df=3)", "group"], draws=200)
    fit.save(tmp_path / "fit.nc", records=True)
    loaded = bt.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(simulate.carried(loaded).effect(), simulate.carried(fit).effect())
    assert (loaded.engine, repr(loaded)) == (fit.engine, repr(fit))


@pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
def test_a_loaded_result_is_whole_and_can_be_saved_over_itself(tmp_path):
    rows = harbor_rows().rename(columns={"prep": "pré/p"})
    rows.loc[3, "score"] = np.nan
    target = bt.Target.from_rows(pd.DataFrame({"pré/p": ["less"] * 6 + ["more", "new"]}))
    delta = bt.Unmeasured("delivery", bt.Prior("Gamma", alpha=2, beta=1), where="`pré/p` == 'less'")
    result = bt.transport(
        fitted(harbor_trial(rows), subgroups="pré/p"),
        target,
        unmeasured=delta,
        unsupported="restrict",
    )
    path = tmp_path / "result.nc"
    result.save(path, records=True)
    bt.load(path).save(path, records=True)
    loaded = bt.load(path)
    for read in (
        bt.Result.summary,
        bt.Result.uncertainty,
        lambda r: r.sharing,
        lambda r: r.support.balance,
    ):
        pd.testing.assert_frame_equal(read(loaded), read(result))
    assert (loaded.warnings, loaded.dropped, repr(loaded.support)) == (
        result.warnings,
        result.dropped,
        repr(result.support),
    )


def test_plain_arviz_opens_it(saved):
    tree = az.from_netcdf(saved)
    assert tree.posterior["treatment_effect"].sizes["draw"] == 1000
    assert tree.attrs["format_version"] == 2
    assert "pymc" in json.loads(tree.attrs["versions"])


def test_a_damaged_or_foreign_file_is_refused(saved):
    whole = saved.read_bytes()
    draw = harbor_fit().draws.coefficients[:2].tobytes()
    for content in (
        whole[: len(whole) // 2],
        b"",
        b"not netCDF",
        whole.replace(draw, bytes(len(draw))),
    ):
        saved.write_bytes(content)
        with pytest.raises(bt.BayesTransportError, match="damaged"):
            bt.load(saved)
    xr.Dataset({"a": ("i", [1.0])}).to_netcdf(saved)
    with pytest.raises(bt.BayesTransportError, match="not written by save"):
        bt.load(saved)


def test_a_newer_format_is_refused(saved):
    tree = xr.load_datatree(saved)
    tree.attrs["format_version"] = storage.FORMAT_VERSION + 1
    tree.to_netcdf(saved)
    with pytest.raises(bt.BayesTransportError, match=r"newer.*Upgrade"):
        bt.load(saved)


def test_a_stored_term_cannot_call_other_code(tmp_path):
    fit = fitted(simulate.trial("gaussian"), modifiers="I(x**2)")
    factor = next(iter(fit.description.predictor.terms.values())).factors[0]
    object.__setattr__(factor, "text", f"I(open({str(tmp_path / 'touched')!r}, 'w'))")
    fit.save(tmp_path / "fit.nc", records=True)
    with pytest.raises(bt.BayesTransportError, match="open"):
        bt.load(tmp_path / "fit.nc")
    assert not (tmp_path / "touched").exists()


def test_a_failed_save_leaves_the_earlier_file_whole(saved, monkeypatch):
    def half_written(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(bt.BayesTransportError, match="No space left"):
        bt.transport(harbor_fit(), ridge()).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_loaded_fit_checks_the_evidence_that_it_is_given(saved):
    fit = bt.load(saved)
    assert require_model(fit, harbor_trial(harbor_rows().iloc[::-1]), "This")
    with pytest.raises(bt.BayesTransportError, match="Pass evidence="):
        require_model(fit, None, "This")
    with pytest.raises(bt.BayesTransportError, match="not the data"):
        require_model(fit, harbor_trial(harbor_rows(seed=5)), "This")
