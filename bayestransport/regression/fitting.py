"""`fit`, and the `Fit` that it returns."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestransport.core.collector import collector_paused
from bayestransport.core.errors import BayesTransportError, quietly, require_choice, warn
from bayestransport.core.files import PathLike
from bayestransport.core.notes import code_of
from bayestransport.core.progress import working
from bayestransport.core.threads import one_blas_thread
from bayestransport.populations.target import Target
from bayestransport.regression.ability import regression_of, require_regression
from bayestransport.regression.description import Description
from bayestransport.regression.direct import sampler as direct
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.proposal import Unsuitable
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.design_effect import with_design_effect
from bayestransport.regression.posterior.diagnostics import Diagnostics
from bayestransport.regression.posterior.draws import Draws
from bayestransport.regression.posterior.imputed import AcrossImputations
from bayestransport.regression.posterior.unshrunk import with_unshrunk
from bayestransport.regression.printing import describe_html, overview, paragraphs
from bayestransport.regression.sources.combining import Evidence
from bayestransport.regression.sources.fingerprint import is_same_evidence
from bayestransport.tables.labels import Label, find_label, match_label

if TYPE_CHECKING:
    import xarray as xr

# Draws times coefficients: 8 GB.
MAX_NUMBERS = 1_000_000_000
# The engine of a joint model that the user sampled, and the code of its note on the target.
JOINT_ENGINE, SAW_TARGET = "pymc", "saw_target"


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model's posterior. It can be transported to any number of targets.

    Attributes
    ----------
    diagnostics
        The convergence checks; `diagnostics.ok` says whether all passed.
    seed
        The seed given, or the one chosen when none was.
    model
        None once loaded from a file, which holds no outcome rows.
    is_synthetic
        Whether it was loaded from a file in which synthetic people stand in for the participants.
    other_visits
        With repeated measures, the fits at the other visits that a stored file held.

    Examples
    --------
    >>> import bayestransport as bt
    >>> fit = bt.example_result().fit
    >>> fit.engine, fit.diagnostics.ok
    ('direct', True)
    """

    description: Description
    draws: Draws
    diagnostics: Diagnostics
    seed: int
    model: Model | None = None
    cautions: tuple[str, ...] = ()
    is_synthetic: bool = False
    other_visits: tuple["Fit", ...] = ()

    @property
    def engine(self) -> str:
        """The engine that ran: "direct" or "nuts", or else "bambi", "pymc" or "external"."""
        return self.diagnostics.engine

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every warning raised on the way here."""
        return (*self.description.warnings, *self.diagnostics.problems, *self.cautions)

    @property
    def saw_target(self) -> bool:
        """Whether it was sampled jointly with evidence on one target's delta or mix."""
        return any(code_of(caution) == SAW_TARGET for caution in self.cautions)

    def for_target(self, target: Target) -> "Fit":
        """The fit to transport. An adapter may read its model by the columns that a target has.

        Parameters
        ----------
        target
            The population to which it will be transported.

        Returns
        -------
        Fit
        """
        return self

    def at_visit(self, visit: Label) -> "Fit":
        """The same model of another visit's outcome, which is fitted when first asked for.

        Parameters
        ----------
        visit
            A value of the trial's `visit` column.

        Returns
        -------
        Fit
        """
        known, own = self._by_visit, self.description
        if match_label(visit, list(known)) < 0 and not self.other_visits:
            evidence = require_model(self, None, f"Visit {visit!r}").evidence
            chains, model = self.draws.chains, Model.rebuild(own, evidence, visit=visit)
            size = {"draws": len(self.draws) // chains, "chains": chains}
            found = fit(model, seed=self.seed, engine="auto", progress=False, **size)
            known[model.description.arguments["visit"]] = found
        found = list(known.values())[find_label(visit, list(known), argument="visit")]
        if found is self or not self.other_visits:
            return found
        rest = (replace(other, other_visits=()) for other in known.values() if other is not found)
        return replace(found, other_visits=tuple(rest))

    @cached_property
    def _by_visit(self) -> dict[Label, "Fit"]:
        fits = (self, *self.other_visits)
        return {own.description.visit: own for own in fits if own.description.visit is not None}

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws for ArviZ. Groups with a value per person are computed when first read."""
        from bayestransport.regression.posterior.datatree import fit_tree

        return fit_tree(self.description, self.draws, self.model, self.seed)

    def save(self, path: PathLike, records: bool = False) -> None:
        """Write a netCDF file that `load` and ArviZ both open.

        Parameters
        ----------
        path
            An earlier file is replaced whole or not at all.
        records
            True keeps the participants' own covariates. By default synthetic people stand in for
            them, and the file holds nobody's record.
        """
        from bayestransport.storage.saving import save

        save(self, path, records=records)

    def __repr__(self) -> str:
        return "\n".join([*overview(self.description)[:2], repr(self.diagnostics)])

    def _repr_html_(self) -> str:
        return describe_html(self.description) + paragraphs([repr(self.diagnostics)])


def is_sampled_here(fitted: Fit) -> bool:
    """Whether its `Model` is the whole of it, so that other priors can be tried."""
    return regression_of(fitted.description) is not None and fitted.engine != JOINT_ENGINE


def require_model(fitted: Fit, evidence: Evidence | None, purpose: str) -> Model:
    """The model with its rows, rebuilt from `evidence` if the fit was loaded from a file."""
    require_regression(fitted.description, purpose)
    if fitted.engine == JOINT_ENGINE:
        raise BayesTransportError(
            f"{purpose} would use the trial's model without what you added to it in PyMC. "
            "Use fit(model) for the trial alone, or change the joint model and sample again."
        )
    if evidence is None and fitted.model is None:
        raise BayesTransportError(
            f"{purpose} needs the trial's rows, which a stored file does not hold. "
            "Pass evidence= with the same data as in the fit."
        )
    model = fitted.model if evidence is None else Model.rebuild(fitted.description, evidence)
    if model is None or not is_same_evidence(fitted.description, model.description):
        raise BayesTransportError(
            "evidence= is not the data that this fit was made from. "
            "Pass the same rows with the same missing=, or fit again."
        )
    return model


def with_evidence(fitted: Fit, evidence: Evidence | None) -> Fit:
    """The fit with its participants again, and any coefficients that its file withheld."""
    if evidence is None:
        return fitted
    with quietly():
        model = require_model(fitted, evidence, "evidence=")
        if not fitted.is_synthetic:
            return replace(fitted, model=model, other_visits=())
        if _labels(model.description) == _labels(fitted.description):
            real = replace(fitted, description=model.description, model=model)
            return replace(real, is_synthetic=False, other_visits=())
        chains = fitted.draws.chains
        size = {"draws": len(fitted.draws) // chains, "chains": chains}
        return fit(model, seed=fitted.seed, engine=fitted.engine, progress=False, **size)


def with_every_visit(fitted: Fit) -> Fit:
    """With the `other_visits` that can be fitted, so that it needs no rows to give them."""
    if fitted.model is None or fitted.description.visit is None:
        return fitted
    others = []
    for visit in fitted.model.evidence[0].visit_labels:
        # As at a baseline visit, where a change is 0 for everyone.
        with quietly(), suppress(BayesTransportError):
            others.append(fitted.at_visit(visit))
    return replace(fitted, other_visits=tuple(own for own in others if own is not fitted))


def _labels(description: Description) -> list[tuple[Label, ...]]:
    return [block.labels for block in description.predictor.blocks]


@one_blas_thread()
def fit(
    model: Model,
    *,
    seed: int | None = None,
    draws: int = 1000,
    chains: int = 4,
    engine: str = "auto",
    progress: bool = True,
) -> Fit:
    """Draw from a model's posterior.

    Parameters
    ----------
    model
        A `Model`.
    seed
        One seed gives one answer.
    draws, chains
        Draws kept per chain, and the number of chains.
    engine
        "nuts" samples the PyMC model. "direct" needs no compiling, and refuses a model on which it
        cannot be trusted. "auto" takes "direct" where it can and "nuts" otherwise.
    progress
        Show what is being done, once two seconds have passed.

    Returns
    -------
    Fit
        For `transport`.

    Warns
    -----
    BayesTransportWarning
        When a convergence check fails. The warning stays on the fit and its results.

    References
    ----------
    Hoffman and Gelman (2014). The No-U-Turn sampler: adaptively setting path lengths in Hamiltonian
    Monte Carlo. Journal of Machine Learning Research 15, 1593-1623.

    Examples
    --------
    >>> import bayestransport as bt
    >>> rows = {"arm": [0, 1, 0, 1], "stroke": [1, 1, 0, 0], "n": [30, 20, 70, 80]}
    >>> model = bt.Model(bt.Trial(rows, outcome="stroke", treatment="arm", count="n"))
    >>> fit = bt.fit(model, seed=1, draws=250)
    >>> fit.engine, fit.diagnostics.ok
    ('direct', True)
    """
    if not isinstance(model, Model):
        raise BayesTransportError(
            f"model must be a Model, not {type(model).__name__}. Call fit(Model(trial, ...))."
        )
    require_choice("engine", engine, ("auto", "direct", "nuts"))
    require_whole("draws", draws, 10)
    require_whole("chains", chains, 1)
    if draws * chains * model.description.predictor.size > MAX_NUMBERS:
        raise BayesTransportError(
            f"draws={draws:,} in {chains} chains of {model.description.predictor.size:,} "
            f"coefficients is past the limit of {MAX_NUMBERS:,} numbers. Ask for fewer draws."
        )
    seed = settle_seed(seed)
    with working("Fitting", is_shown=progress):
        posterior, diagnostics = _sample(model, engine, int(draws), int(chains), seed)
    for problem in diagnostics.problems:
        warn(problem)
    d, centre = model.description, posterior.coefficients.mean(axis=0)
    misfit = d.response.misfit(model.participants, d.predictor, d.link, centre)
    cautions = (warn(f"{d.outcome!r} {misfit}"),) if misfit else ()
    return Fit(model.description, posterior, diagnostics, seed, model, cautions)


def _sample(
    model: Model, engine: str, draws: int, chains: int, seed: int
) -> tuple[Draws, Diagnostics]:
    approximation, choice = None, ""
    try:
        if engine != "nuts":
            direct.require_suitable(model)
            approximation = Approximation(model)
            rng = np.random.default_rng(seed)
            posterior, diagnostics = direct.sample(approximation, draws, chains, rng)
            posterior = _finished(model, approximation, posterior, rng)
            return posterior, diagnostics.with_draw_count_checked()
    except Unsuitable as reason:
        if engine == "direct":
            raise BayesTransportError(
                f"engine='direct' cannot fit this model, because {reason}. "
                "Use engine='auto' or 'nuts'."
            ) from None
        choice = f"The direct engine was not used, because {reason}."
    approximation, rng = approximation or Approximation(model), np.random.default_rng(seed)
    with collector_paused():
        from bayestransport.regression.nuts import sampler as nuts

        posterior, diagnostics = nuts.sample(model, approximation, draws, chains, rng)
    return _finished(model, approximation, posterior, rng), replace(diagnostics, choice=choice)


def _finished(
    model: Model, approximation: Approximation, draws: Draws, rng: np.random.Generator
) -> Draws:
    """The sampling design widens each imputation's posterior, and not the spread between them."""
    draws = with_design_effect(model, _settled(model, draws))
    imputed = AcrossImputations(model, approximation, draws) if model.imputations else None
    if imputed is not None:
        draws = _settled(model, imputed.spread(rng))
    return with_unshrunk(model, approximation, draws, imputed, rng)


def _settled(model: Model, draws: Draws) -> Draws:
    if (products := model.description.predictor.products) is None:
        return draws
    return replace(draws, coefficients=products.settled(draws.coefficients))


def require_whole(argument: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise BayesTransportError(f"{argument}={value!r} must be a whole number, {least} or more.")


def settle_seed(seed: int | None) -> int:
    """The user's seed, or a new one that can be recorded."""
    if seed is None:
        return secrets.randbits(31)
    require_whole("seed", seed, 0)
    return int(seed)
