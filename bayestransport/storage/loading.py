"""`load`: a stored fit or result."""

import importlib
import pkgutil

import bayestransport
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.files import PathLike
from bayestransport.effects.result import Result
from bayestransport.regression.fitting import Fit
from bayestransport.storage.netcdf import read
from bayestransport.tables.formulas.expressions import columns_in

_LAYERS = ("graph", "tables", "evidence", "populations", "regression", "effects")
# These define nothing that is stored, and would import PyMC.
_SKIPPED = ("joint", "compiling", "pymc_model", "sampler")


def load(path: PathLike) -> Fit | Result:
    """Read what `Fit.save` or `Result.save` wrote. It runs no code from the file.

    A loaded fit can be transported to a new target. What needs the trial's outcomes again takes
    them as `evidence=`.
    """
    _register_classes()
    subject = read(path)
    if not isinstance(subject, Fit | Result):
        raise BayesTransportError(
            f"path={str(path)!r} holds neither a fit nor a result. Give a file written by save()."
        )
    description = subject.description
    columns = [
        *description.reference.columns,
        *(description.mediation.columns if description.mediation else ()),
    ]
    for term in description.predictor.terms.values():
        for factor in (*term.factors, *term.lower):
            columns_in(factor.text, columns)  # refuses anything but the listed functions
    return subject


def _register_classes() -> None:
    for layer in _LAYERS:
        package = importlib.import_module(f"{bayestransport.__name__}.{layer}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name.rpartition(".")[2] not in _SKIPPED:
                importlib.import_module(module.name)
