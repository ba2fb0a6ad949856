"""Every file that a release wrote opens, whole, in every later one."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayestransport as bt
from bayestransport.storage.netcdf import FORMAT_VERSION
from tests.harbor import ridge

FOLDER = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def test_every_format_has_files():
    assert {folder.name for folder in FOLDER.glob("format_*")} == {
        f"format_{n + 1}" for n in range(FORMAT_VERSION)
    }


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("format_*/*_fit.nc")), ids=lambda path: path.parent.name
)
def test_a_stored_fit_still_transports(path):
    effect = bt.transport(bt.load(path), ridge(), unmeasured=None).effect()
    assert abs(effect.mean() - 7.6) < effect.std()


@pytest.mark.parametrize(
    "path",
    sorted(FOLDER.glob("format_*/*_result.nc")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_stored_result_gives_what_was_written_beside_it(path, tmp_path):
    result, written = bt.load(path), xr.load_datatree(path, engine="h5netcdf")["posterior"]
    for name, values in written.data_vars.items():
        np.testing.assert_allclose(result.idata.posterior[name], values, err_msg=name)
    # Its parts still work together, and not only its stored means.
    again = result.scenarios["total"].standardize().at_mean_shares[0, :, 0]
    spread = result.means["total"].std(axis=0)
    assert (np.abs(again - result.means["total"]).mean(axis=0) < spread).all()
    assert all(
        len(table)
        for table in (
            result.summary(),
            result.uncertainty(),
            result.sharing,
            result.support.balance,
        )
    )
    bt.write_report(result, tmp_path / "report.md", sensitivity=False)
    assert result.name in (tmp_path / "report.md").read_text(encoding="utf-8")
