"""Links between an outcome's mean and the linear predictor."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from bayestransport.core.arrays import Elementwise, Floats, Ops, Tensor


class Link(ABC):
    name: str
    # What a difference in the linear predictor is called.
    units: str
    # Default priors and deltas are set for the logit; this converts them.
    logit_equivalent = 1.0

    @abstractmethod
    def inverse(self, ops: Ops, eta: Tensor) -> Tensor:
        """The mean."""

    @abstractmethod
    def forward(self, mean: Floats) -> Floats:
        """The linear predictor."""

    @abstractmethod
    def slope(self, eta: Floats, mean: Floats) -> Floats:
        """The derivative of the mean."""

    def units_for(self, outcome: str) -> str:
        """The `units`, by the outcome's name where they are its own."""
        return f"the units of {outcome}" if self.name == "identity" else self.units

    def complement(self, ops: Ops, eta: Tensor) -> Tensor:
        """One less a chance, to full precision where the chance is near 1."""
        return self.inverse(ops, -eta)

    def averaged(self, ops: Ops, eta: Tensor, sd: Tensor) -> Tensor:
        """The mean over a Normal(0, sd) effect added to `eta`."""
        return over_normal(partial(self.inverse, ops), eta, sd)

    def mean(self, ops: Ops, eta: Tensor, sd: Tensor | None) -> Tensor:
        """The same where there may be no such effect."""
        return self.inverse(ops, eta) if sd is None else self.averaged(ops, eta, sd)

    def binomial_kernel(self, ops: Ops, eta: Tensor, share: Tensor) -> Tensor:
        """The log likelihood per person when `share` of them had the event."""
        event, none = self.inverse(ops, eta), self.complement(ops, eta)
        return share * ops.log(event) + (1 - share) * ops.log(none)


def normal_nodes(sd: Tensor) -> list[tuple[float, float]]:
    """Gauss-Hermite nodes and weights: more of them for a wider effect."""
    widest = float(np.max(sd)) if isinstance(sd, np.ndarray | float) else 2.0
    nodes, weights = np.polynomial.hermite_e.hermegauss(
        min(61, 3 + int(4 * widest + 2 * widest**2))
    )
    return list(zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True))


def over_normal(function: Elementwise, eta: Tensor, sd: Tensor | None) -> Tensor:
    """A function's mean over any Normal(0, sd) effect added to `eta`."""
    if sd is None:
        return function(eta)
    return sum(weight * function(eta + node * sd) for node, weight in normal_nodes(sd))


class Identity(Link):
    name = "identity"
    units = "outcome units"

    def inverse(self, ops: Ops, eta: Tensor) -> Tensor:
        return eta

    def forward(self, mean: Floats) -> Floats:
        return mean

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return np.ones_like(eta)

    def averaged(self, ops: Ops, eta: Tensor, sd: Tensor) -> Tensor:
        return eta


class Log(Link):
    name = "log"
    units = "log ratio"

    def inverse(self, ops: Ops, eta: Tensor) -> Tensor:
        return ops.exp(eta)

    def forward(self, mean: Floats) -> Floats:
        return np.log(mean)

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return mean

    def averaged(self, ops: Ops, eta: Tensor, sd: Tensor) -> Tensor:
        return ops.exp(eta + sd**2 / 2)


class Logit(Link):
    name = "logit"
    units = "log odds"

    def inverse(self, ops: Ops, eta: Tensor) -> Tensor:
        return ops.sigmoid(eta)

    def forward(self, mean: Floats) -> Floats:
        return np.log(mean) - np.log1p(-mean)

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def binomial_kernel(self, ops: Ops, eta: Tensor, share: Tensor) -> Tensor:
        return share * eta - ops.softplus(eta)


class Probit(Link):
    name = "probit"
    units = "probits"
    logit_equivalent = 0.6

    def inverse(self, ops: Ops, eta: Tensor) -> Tensor:
        return ops.normal_cdf(eta)

    def forward(self, mean: Floats) -> Floats:
        from scipy.special import ndtri

        return np.asarray(ndtri(mean))

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return np.asarray(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi))

    def averaged(self, ops: Ops, eta: Tensor, sd: Tensor) -> Tensor:
        return ops.normal_cdf(eta / ops.sqrt(1 + sd**2))

    def binomial_kernel(self, ops: Ops, eta: Tensor, share: Tensor) -> Tensor:
        return share * ops.log_normal_cdf(eta) + (1 - share) * ops.log_normal_cdf(-eta)


class ComplementaryLogLog(Link):
    name = "cloglog"
    units = "log cumulative hazard"

    def inverse(self, ops: Ops, eta: Tensor) -> Tensor:
        return -ops.expm1(-ops.exp(eta))

    def complement(self, ops: Ops, eta: Tensor) -> Tensor:
        return ops.exp(-ops.exp(eta))

    def forward(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def slope(self, eta: Floats, mean: Floats) -> Floats:
        return np.exp(eta - np.exp(eta))

    def binomial_kernel(self, ops: Ops, eta: Tensor, share: Tensor) -> Tensor:
        hazard = ops.exp(eta)
        return share * ops.log(-ops.expm1(-hazard)) - (1 - share) * hazard


LINKS: dict[str, Link] = {
    link.name: link for link in (Identity(), Log(), Logit(), Probit(), ComplementaryLogLog())
}
