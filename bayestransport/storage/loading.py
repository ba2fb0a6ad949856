"""`load`: a stored fit or result."""

from pathlib import Path
from typing import Any

from bayestransport.analysis.prediction.performance import PredictionRisk
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.files import PathLike
from bayestransport.effects.result import Result
from bayestransport.regression.description import Description
from bayestransport.storage.netcdf import read
from bayestransport.storage.plain import FormatError
from bayestransport.storage.records import Subject, from_records
from bayestransport.tables.formulas.expressions import columns_in


def load(path: PathLike) -> Any:
    """Read what `Fit.save` or `Result.save` wrote. It runs no code from the file.

    A loaded fit can be transported to a new target. What needs the trial's outcomes again takes
    them as `evidence=`.
    """
    subject = _opened(path)
    if not isinstance(subject, PredictionRisk):
        fit = subject.fit if isinstance(subject, Result) else subject
        _require_listed_functions(fit.description)
    return subject


def _opened(path: PathLike) -> Subject:
    shown, file = f"path={str(path)!r}", Path(path).expanduser()
    if not file.is_file():
        raise BayesTransportError(f"{shown} is not a file. Give the path of a saved fit or result.")
    try:
        return from_records(read(file))
    except FormatError as error:
        raise BayesTransportError(
            f"{shown} {error}. Upgrade bayestransport if a later release wrote it, and otherwise "
            "restore it from a copy."
        ) from None
    except Exception as error:  # HDF5 and a foreign description can fail in any way
        raise BayesTransportError(
            f"{shown} is damaged, or was not written by save(). "
            "Restore it from a copy, or fit again."
        ) from error


def _require_listed_functions(description: Description) -> None:
    columns = [
        *description.reference.columns,
        *(description.mediation.columns if description.mediation else ()),
    ]
    for term in description.predictor.terms.values():
        for factor in (*term.factors, *term.lower):
            columns_in(factor.text, columns)
