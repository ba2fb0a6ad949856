"""Format 2 carries every live field, and refuses records that are not its own."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayestransport as bt
from bayestransport.core.lazy import Lazy
from bayestransport.core.notes import Note
from bayestransport.storage import netcdf
from bayestransport.storage.records import LAYOUTS, to_records
from tests.harbor import harbor_fit
from tests.reporting.kinds import KINDS
from tests.stored.make import subjects

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
# People's rows, and the user's own code.
NEVER_SAVED = {"model", "target", "pilot", "function", "evidence"}


def require_same(loaded, live, path="subject"):
    if isinstance(live, Lazy):
        require_same(loaded.value, live.value, path)
    elif dataclasses.is_dataclass(live) and not isinstance(live, Mapping):
        assert type(loaded) is type(live), path
        for name in (item.name for item in dataclasses.fields(live)):
            if name not in NEVER_SAVED or getattr(loaded, name) is not None:
                require_same(getattr(loaded, name), getattr(live, name), f"{path}.{name}")
    elif isinstance(live, Mapping):
        assert list(loaded) == list(live), path
        for key in live:
            require_same(loaded[key], live[key], f"{path}[{key!r}]")
    elif isinstance(live, list | tuple):
        for position, pair in enumerate(zip(loaded, live, strict=True)):
            require_same(*pair, f"{path}[{position}]")
    elif isinstance(live, pd.DataFrame):
        pd.testing.assert_frame_equal(
            loaded,
            live,
            check_dtype=len(live) > 0,
            check_column_type=False,
            check_frame_type=False,
            obj=path,
        )
        require_same(loaded.attrs, live.attrs, f"{path}.attrs")
    elif isinstance(live, Note):
        require_same((str(loaded), vars(loaded)), (str(live), vars(live)), path)
    elif hasattr(live, "toarray"):
        np.testing.assert_array_equal(loaded.toarray(), live.toarray(), err_msg=path)
    else:
        np.testing.assert_array_equal(loaded, live, err_msg=path)


def require_carried(subject, path):
    subject.save(path, records=True)
    require_same(bt.load(path), subject)


def test_every_live_field_has_a_place_in_its_record():
    assert {kind: lost for kind, own in LAYOUTS.by_kind.items() if (lost := own.unlisted())} == {}


def test_every_live_field_comes_back(tmp_path):
    for name, subject in subjects():
        require_carried(subject, tmp_path / f"{name}.nc")


@pytest.mark.parametrize("kind", ["person", "published", "awkward", "prediction"])
def test_every_live_field_comes_back_for_other_kinds(kind, tmp_path):
    require_carried(KINDS[kind](), tmp_path / "result.nc")


def test_plain_xarray_reads_named_variables(tmp_path):
    result = KINDS["harbor"]()
    result.save(tmp_path / "result.nc")
    tree = xr.load_datatree(tmp_path / "result.nc")["bayestransport"]
    assert set(tree.children) == {"model", "trial", "fit", "target", "result"}
    np.testing.assert_array_equal(tree["trial"]["participants.people"], [[100, 100], [400, 400]])
    np.testing.assert_allclose(tree["target"]["population.shares.mean"], [0.7, 0.3], atol=0.002)
    np.testing.assert_array_equal(
        tree["result"]["arm_means.total"], result.mean_outcome().to_numpy().reshape(-1, 2)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r["fit"].fields.update(colour=1), "has 'colour' in a 'fit' record"),
        (lambda r: r["trial"].fields.pop("exposure"), "lacks 'exposure' in a 'trial' record"),
        (lambda r: r["model"].fields["blocks"][0].fields.pop("sd"), "lacks 'sd' in a 'block'"),
        (lambda r: r.update(extra=r["fit"]), "has 'extra'"),
        (lambda r: r.pop("trial"), "lacks 'trial'"),
    ],
)
def test_unknown_and_missing_fields_are_refused(change, message, tmp_path):
    records = to_records(harbor_fit())
    change(records)
    netcdf.write(records, xr.DataTree(), tmp_path / "fit.nc")
    with pytest.raises(bt.BayesTransportError, match=message):
        bt.load(tmp_path / "fit.nc")
