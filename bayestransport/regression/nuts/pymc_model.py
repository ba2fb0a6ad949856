"""The model in PyMC, with its numbers apart from its structure so that a refit need not compile."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayestransport.core.arrays import NUMPY, Floats, Integers, Ops, Tensor
from bayestransport.outcomes.likelihoods.individuals import Likelihood
from bayestransport.regression.direct.approximation import Approximation, unconstrained
from bayestransport.regression.model import Model
from bayestransport.regression.nuts.geometry import LOCAL_SCALES, Stage, plan_stages
from bayestransport.regression.priors.densities import support_of
from bayestransport.regression.priors.stated import Prior

PYTENSOR = Ops(
    exp=pt.exp,
    expm1=pt.expm1,
    log=pt.log,
    log1p=pt.log1p,
    sqrt=pt.sqrt,
    tanh=pt.tanh,
    sigmoid=pt.sigmoid,
    softplus=pt.softplus,
    normal_cdf=lambda x: pt.erfc(-x / np.sqrt(2)) / 2,
    log_normal_cdf=lambda x: pm.logcdf(pm.Normal.dist(), x),
    gammaln=pt.gammaln,
    stack=pt.stack,
    concatenate=pt.concatenate,
)
SHRUNK_DIM = "shrunk_block"
_LOCAL = Prior("HalfCauchy", beta=1)


@dataclass(frozen=True, eq=False)
class Variable:
    """A random variable that keeps the user's prior as it is."""

    name: str
    distribution: str
    parameter_names: tuple[str, ...]
    parameters: Floats
    size: int
    dims: str | None = None

    @classmethod
    def of(cls, name: str, prior: Prior, size: int, dims: str | None = None) -> "Variable":
        finite = {key: value for key, value in prior.parameters.items() if np.isfinite(value)}
        return cls(name, prior.name, tuple(finite), np.array(list(finite.values())), size, dims)

    def create(self, *, labelled: bool) -> Tensor:
        parameters = {key: self.parameters[i] for i, key in enumerate(self.parameter_names)}
        shape = {"dims": self.dims} if labelled else {"shape": self.size}
        return pt.atleast_1d(getattr(pm, self.distribution)(self.name, **parameters, **shape))


@dataclass(frozen=True, eq=False)
class Blueprint:
    """All that the PyMC model is built from.

    Attributes
    ----------
    special
        Blocks whose prior is not Normal.
    mean, unit
        The coefficients are `mean + unit * standardized`, both in the stages' order...
    inverse
        ...which this puts back into the predictor's.
    """

    parameters: tuple[Variable, ...]
    special: tuple[Variable, ...]
    stages: tuple[Stage, ...]
    sizes: tuple[int, ...]
    mean: Floats
    unit: Floats
    inverse: Integers
    likelihoods: tuple[Likelihood, ...]
    nuisances: tuple[str, ...]
    arms: int

    @classmethod
    def of(cls, model: Model, approximation: Approximation) -> "Blueprint":
        description, predictor = model.description, model.description.predictor
        arms = len(description.arms)
        stages, order = plan_stages(approximation)
        parameters = [
            Variable.of(p.name, p.prior, *((arms, "arm") if p.by_arm else (1, None)))
            for p in description.parameters
        ]
        if predictor.shrunk:
            parameters.append(Variable.of(LOCAL_SCALES, _LOCAL, len(predictor.shrunk), SHRUNK_DIM))
        special = (
            Variable.of(f"{b.name}_raw", b.prior, b.size)
            for b in predictor.blocks
            if b.prior and not b.is_normal
        )
        return cls(
            tuple(parameters),
            tuple(special),
            tuple(stages),
            tuple(len(stage.pull) for stage in stages),
            approximation.prior_mean[order],
            predictor.per_coefficient([block.sd for block in predictor.blocks])[order],
            np.argsort(order),
            model.likelihoods,
            tuple(parameter.name for parameter in description.nuisances),
            arms,
        )

    def coefficients(
        self,
        ops: Ops,
        values: Mapping[str, Tensor],
        white: Callable[[int, Tensor, Tensor, Tensor], Tensor],
    ) -> Tensor:
        """The coefficients, from the parameters' `values` and the whitened coordinates."""
        done, start = [], 0
        for variable in self.special:
            own = slice(start, start := start + variable.size)
            done.append((values[variable.name] - self.mean[own]) / self.unit[own])
        for position, stage in enumerate(self.stages):
            scale = stage.prior_sd(values)
            mean, sd = stage.conditional(scale, ops.concatenate(done, axis=-1) if done else None)
            done.append(stage.rotate(mean + sd * white(position, mean, sd, scale)))
        return (self.mean + self.unit * ops.concatenate(done, axis=-1))[..., self.inverse]

    def add_priors(self, *, labelled: bool = False) -> tuple[Tensor, dict[str, Tensor]]:
        """Add the priors to the current PyMC model. Returns coefficients and parameters."""
        values = {variable.name: variable.create(labelled=labelled) for variable in self.parameters}
        values |= {variable.name: variable.create(labelled=False) for variable in self.special}

        def white(position: int, mean: Tensor, sd: Tensor, scale: Tensor) -> Tensor:
            # This is Normal(0, scale) for the coefficients themselves.
            size, start = self.sizes[position], np.zeros(self.sizes[position]) if labelled else None
            return pm.Normal(
                white_name(self.stages[position]), -mean / sd, scale / sd, shape=size, initval=start
            )

        return self.coefficients(PYTENSOR, values, white), values

    def given(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The family's parameters by arm."""
        return {name: pt.broadcast_to(values[name], (self.arms,)) for name in self.nuisances}

    def build(self) -> pm.Model:
        """The model on collapsed rows."""
        with pm.Model() as model:
            coefficients, values = self.add_priors()
            parts = [
                part.kernel(PYTENSOR, coefficients, self.given(values)) for part in self.likelihoods
            ]
            pm.Potential("likelihood", sum(parts[1:], parts[0]))
        return model

    def recover(self, sampled: Mapping[str, Floats]) -> Floats:
        """The coefficients of draws of the free variables."""
        return np.asarray(
            self.coefficients(NUMPY, sampled, lambda i, *_: sampled[white_name(self.stages[i])])
        )


def white_name(stage: Stage) -> str:
    return f"{stage.name}_white"


def stated_priors(model: Model) -> dict[str, Prior]:
    """The prior of each variable that is not whitened."""
    blocks = model.description.predictor.blocks
    priors = {parameter.name: parameter.prior for parameter in model.description.parameters}
    if model.description.predictor.shrunk:
        priors[LOCAL_SCALES] = _LOCAL
    return priors | {f"{b.name}_raw": b.prior for b in blocks if b.prior and not b.is_normal}


def starting_point(model: Model, approximation: Approximation) -> dict[str, Floats]:
    """The mode of each variable that is not whitened, on PyMC's unbounded scale."""
    start = {
        name: approximation.setting[span]
        for name, span in approximation.hyperparameters.spans.items()
    }
    start |= {
        name: approximation.plugged_setting[span]
        for name, span in approximation.plugged.spans.items()
    }
    predictor = model.description.predictor
    if predictor.shrunk:
        typical = [block.shrinkage.typical for block in predictor.blocks if block.shrinkage]
        start[LOCAL_SCALES] = np.log(approximation.local / typical)
    for block in predictor.blocks:
        if block.prior and not block.is_normal:
            (lower, upper), margin = support_of(block.prior), 0.01 * block.sd
            inside = np.clip(
                approximation.centre[predictor.spans[block.name]], lower + margin, upper - margin
            )
            start[f"{block.name}_raw"] = unconstrained(inside, block.prior)
    return start
