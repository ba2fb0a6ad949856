"""Losses, and the measures of performance that are made from averages over cases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, require_choice
from bayestransport.effects.quantities.predictive import apply
from bayestransport.regression.priors.stated import is_number

# The columns that `Scorer` gives. Those after these three make the AUC.
PREDICTION, OBSERVED, LOSS = range(3)


def _log(y: Floats, p: Floats) -> Floats:
    return -np.log(np.where(y == 1, p, 1 - p))


def _poisson(y: Floats, p: Floats) -> Floats:
    return np.asarray(2 * (np.where(y > 0, y * np.log(y / p), 0) - y + p))


_LOSSES: dict[str, tuple[str, Any]] = {
    "squared": ("squared error", lambda y, p: (y - p) ** 2),
    "absolute": ("absolute error", lambda y, p: np.abs(y - p)),
    "log": ("log loss", _log),
    "misclassification": ("misclassification", None),
    "poisson": ("Poisson deviance", _poisson),
}
_OTHER_NAMES = {"brier": "squared", "log_loss": "log", "poisson_deviance": "poisson"}


@dataclass(frozen=True)
class Loss:
    """`name` is empty for the user's own function of the outcome and the prediction."""

    name: str
    label: str
    function: Callable[[Any, Any], Any]

    @classmethod
    def of(cls, loss: Any, threshold: float) -> "Loss":
        if not is_number(threshold) or not 0 < threshold < 1:
            raise BayesTransportError(f"threshold={threshold!r} must lie between 0 and 1.")
        if callable(loss):
            return cls("", "the loss function given", loss)
        if isinstance(loss, str):
            loss = loss.strip().lower().replace(" ", "_")
            loss = _OTHER_NAMES.get(loss, loss)
        require_choice("loss", loss, _LOSSES)
        label, function = _LOSSES[loss]
        if function is None:
            return cls(loss, f"{label} at {threshold:g}", lambda y, p: (p >= threshold) != y)
        return cls(loss, label, function)

    def __call__(self, y: Any, p: Floats) -> Floats:
        values = apply(self.function, y, p)
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            raise BayesTransportError(
                f"The loss ({self.label}) is not finite for a prediction of {p[row]:g} and an "
                f"outcome of {np.broadcast_to(y, p.shape)[row]:g}. Keep predictions away from "
                "certainty, or choose another loss."
            )
        return values


@dataclass(frozen=True, eq=False)
class Scorer:
    """What is averaged for each case.

    The AUC is not an average, so it is expanded around its value in the weighted cases: `beaten`
    is the share of non-events below each of the `ranks`, and `beating` that of events above.
    """

    loss: Loss
    ranks: Floats | None = None
    beaten: Any = None
    beating: Any = None
    auc: float = np.nan

    @classmethod
    def learn(cls, loss: Loss, y: Floats, p: Floats, mass: Floats, is_binary: bool) -> "Scorer":
        if not is_binary or np.ptp(y) == 0:
            return cls(loss)
        ranks, rank = np.unique(p, return_inverse=True)
        events, others = (np.bincount(rank, mass * k) / (mass @ k) for k in (y, 1 - y))
        beaten, beating = np.cumsum(others) - others / 2, 1 - np.cumsum(events) + events / 2
        return cls(loss, ranks, beaten, beating, float(events @ beaten))

    def __call__(self, y: Any, p: Floats) -> Floats:
        y = np.broadcast_to(y, p.shape)
        columns = [p, y, self.loss(y, p)]
        if self.ranks is not None:
            rank = np.searchsorted(self.ranks, p)
            columns += [
                y * (self.beaten[rank] - self.auc),
                (1 - y) * (self.beating[rank] - self.auc),
            ]
        return np.stack(columns).T

    def measures(self, means: Floats, family: str) -> dict[str, Floats]:
        """Each measure's draws, from draws of the averages."""
        least, most = {"binomial": (0, 1), "poisson": (0, None)}.get(family, (-np.inf, None))
        prediction, observed = means[:, PREDICTION], np.clip(means[:, OBSERVED], least, most)
        loss = np.maximum(means[:, LOSS], 0 if self.loss.name else -np.inf)
        found = {"prediction": prediction, "observed": observed, "gap": observed - prediction}
        if prediction.min() > 0:
            found["observed/expected"] = observed / prediction
        found["loss"] = loss
        if self.loss.name == "squared":
            found["root loss"] = np.sqrt(loss)
        if self.ranks is not None:
            risk = np.clip(observed, 1e-9, 1 - 1e-9)
            found["auc"] = np.clip(self.auc + means[:, 3] / risk + means[:, 4] / (1 - risk), 0, 1)
        return found
