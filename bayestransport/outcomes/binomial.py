"""An event that a person has or does not have."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Ops, Tensor
from bayestransport.outcomes.base import Family, Parameters
from bayestransport.outcomes.links import Link


class Binomial(Family):
    name = "binomial"
    aliases = ("bernoulli", "binary")
    links = ("logit", "probit", "cloglog")
    requirement = "0 or 1 (for totals, give a row to each outcome and name its frequency in count=)"
    mean_range = (0.0, 1.0)
    discrete = True
    pools_rows = True

    def valid(self, y: Floats) -> NDArray[np.bool_]:
        return np.isin(y, (0, 1))

    def kernel(self, ops: Ops, link: Link, eta: Tensor, y: Tensor, given: Parameters) -> Tensor:
        return link.binomial_kernel(ops, eta, y)

    def variance(self, mean: Floats, given: Parameters) -> Floats:
        return mean * (1 - mean)

    def pymc(self, mean: Tensor, given: Parameters) -> tuple[str, dict[str, Tensor]]:
        return "Bernoulli", {"p": mean}

    def scipy(self, stats: Any, mean: Floats, given: Parameters) -> Any:
        return stats.bernoulli(mean)


FAMILY = Binomial()
