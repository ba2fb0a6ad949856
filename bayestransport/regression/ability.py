"""What needs the built-in regression's own coefficients. Any other outcome model lacks it."""

from bayestransport.regression.description import Description, fitted_elsewhere
from bayestransport.regression.structure.predictor import Predictor


def regression_of(description: Description) -> Predictor | None:
    """The regression's terms and blocks, or None for a model that was fitted elsewhere."""
    model = description.outcome_model
    return model if isinstance(model, Predictor) else None


def require_regression(description: Description, purpose: str) -> Predictor:
    if (regression := regression_of(description)) is None:
        raise fitted_elsewhere(purpose)
    return regression
