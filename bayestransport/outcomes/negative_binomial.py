"""Counts that vary more than a Poisson allows."""

from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats, Ops, Tensor
from bayestransport.outcomes.base import Nuisance, Parameters
from bayestransport.outcomes.links import Link
from bayestransport.outcomes.poisson import Counts


class NegativeBinomial(Counts):
    name = "negative_binomial"
    aliases = ("negbin",)

    def nuisances(self, outcome_sd: float) -> tuple[Nuisance, ...]:
        meaning = "shape: the variance is mean + mean^2 / shape"
        return (Nuisance("shape", meaning, "LogNormal", {"mu": 1.0, "sigma": 2.0}, by_arm=True),)

    def kernel(self, ops: Ops, link: Link, eta: Tensor, y: Tensor, given: Parameters) -> Tensor:
        shape = given["shape"]
        odds = eta - ops.log(shape)
        ways = ops.gammaln(y + shape) - ops.gammaln(shape)
        return ways + y * odds - (y + shape) * ops.softplus(odds)

    def variance(self, mean: Floats, given: Parameters) -> Floats:
        return np.asarray(mean + mean**2 / given["shape"])

    def pymc(self, mean: Tensor, given: Parameters) -> tuple[str, dict[str, Tensor]]:
        return "NegativeBinomial", {"mu": mean, "alpha": given["shape"]}

    def scipy(self, stats: Any, mean: Floats, given: Parameters) -> Any:
        return stats.nbinom(given["shape"], given["shape"] / (given["shape"] + mean))


FAMILY = NegativeBinomial()
