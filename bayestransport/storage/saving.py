"""What the `save` methods do."""

import json

import xarray as xr

from bayestransport.core.files import PathLike
from bayestransport.effects.datatree import result_tree
from bayestransport.effects.result import Result
from bayestransport.regression.fitting import Fit
from bayestransport.regression.posterior.datatree import fit_tree
from bayestransport.storage.netcdf import write_records
from bayestransport.storage.records import Subject, to_records


def save(subject: Subject, path: PathLike) -> None:
    tree = _for_arviz(subject)
    tree.attrs["warnings"] = json.dumps(subject.warnings)
    write_records(to_records(subject), tree, path)


def _for_arviz(subject: Subject) -> xr.DataTree:
    if isinstance(subject, Fit):
        return fit_tree(subject.description, subject.draws, None, subject.seed)
    if isinstance(subject, Result):
        return result_tree(subject.estimand, with_people=False)
    return xr.DataTree()
