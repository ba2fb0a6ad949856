"""What needs the built-in regression's own coefficients. Any other outcome model lacks it."""

from bayestransport.core.errors import BayesTransportError
from bayestransport.regression.description import Description
from bayestransport.regression.structure.predictor import Predictor


def regression_of(description: Description) -> Predictor | None:
    """The regression's terms and blocks, or None for a model that was fitted elsewhere."""
    return description.predictor if isinstance(description.predictor, Predictor) else None


def require_regression(description: Description, purpose: str) -> Predictor:
    if (regression := regression_of(description)) is None:
        raise BayesTransportError(
            f"{purpose} needs the coefficients of the package's own regression, and this model was "
            "fitted elsewhere. Fit the same terms with Model to get it."
        )
    return regression
