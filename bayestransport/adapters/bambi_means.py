"""A Bambi model's mean outcome for new rows. Bambi gives the common terms, and groups are added."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.outcomes.links import LINKS, normal_nodes

if TYPE_CHECKING:
    import xarray as xr


class Family(NamedTuple):
    """Our family for its outcomes, a link for delta, and its mean from the named parameters."""

    ours: str
    link: str
    parameters: tuple[str, ...] = ("mu",)
    mean: Callable[..., Floats] = lambda parent: parent


def _lognormal(mu: Floats, sigma: Floats, psi: Floats | float = 1.0) -> Floats:
    return psi * np.exp(mu + sigma**2 / 2)


def _hurdle_poisson(mu: Floats, psi: Floats) -> Floats:
    return psi * mu / -np.expm1(-mu)


def _hurdle_negative_binomial(mu: Floats, alpha: Floats, psi: Floats) -> Floats:
    return psi * mu / -np.expm1(-alpha * np.log1p(mu / alpha))


FAMILIES = {
    **dict.fromkeys(("gaussian", "laplace"), Family("gaussian", "identity")),
    "t": Family("student_t", "identity"),
    **dict.fromkeys(("bernoulli", "binomial"), Family("binomial", "logit", ("p",))),
    "beta_binomial": Family("binomial", "logit"),
    "beta": Family("gaussian", "logit"),
    "poisson": Family("poisson", "log"),
    "negativebinomial": Family("negative_binomial", "log"),
    **dict.fromkeys(("gamma", "exponential", "wald", "weibull"), Family("gamma", "log")),
    "lognormal": Family("gamma", "log", ("mu", "sigma"), _lognormal),
    "hurdle_lognormal": Family("gaussian", "log", ("mu", "sigma", "psi"), _lognormal),
    "hurdle_gamma": Family("gaussian", "log", ("mu", "psi"), np.multiply),
    "hurdle_poisson": Family("negative_binomial", "log", ("mu", "psi"), _hurdle_poisson),
    "hurdle_negativebinomial": Family(
        "negative_binomial", "log", ("mu", "alpha", "psi"), _hurdle_negative_binomial
    ),
    **dict.fromkeys(
        ("zero_inflated_poisson", "zero_inflated_negativebinomial"),
        Family("negative_binomial", "log", ("mu", "psi"), np.multiply),
    ),
}


def term_columns(term: Any, model: Any) -> set[str]:
    return set(getattr(term, "var_names", ())) & set(model.data.columns)


def columns_of(model: Any, parameters: Iterable[str]) -> set[str]:
    """The columns that the named parameters' formulas read."""
    own = (model.conditional_parameters.get(name) for name in parameters)
    terms = (term for parameter in own if parameter for term in parameter.terms.values())
    return {column for term in terms for column in term_columns(term.term, model)}


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """A term such as (age | site), which `reads` age and is grouped by the `columns`.

    `effects` is draws by groups by slopes, and `sds` draws by slopes.
    """

    term: Any
    reads: set[str]
    columns: list[str]
    positions: pd.Series
    effects: Floats
    sds: Floats

    @classmethod
    def of(cls, term: Any, model: Any, rows: pd.DataFrame, draws: "xr.Dataset") -> "GroupTerm":
        name, prior = term.alias or term.name, term.prior
        sigma = f"{name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
        if prior.name != "Normal" or not np.array_equal(prior.args.get("mu", 0), 0):
            raise BayesTransportError(
                f"The effects of ({term.name}) are not Normal around 0, so a new group's cannot be "
                "drawn. Write the mean that you want as a function, and give that to external_fit."
            )
        _require_variables(draws, [name, sigma])
        by_group = next(dim for dim in draws[name].dims if str(dim).endswith("__factor_dim"))
        effects = draws[name].transpose("draw", by_group, ...).to_numpy()
        columns = sorted(term_columns(term.term.factor, model))
        positions = pd.Series(term.group_index, pd.MultiIndex.from_frame(rows[columns]))
        return cls(
            term.term,
            term_columns(term.term.expr, model),
            columns,
            positions[~positions.index.duplicated()],
            effects.reshape(*effects.shape[:2], -1),
            draws[sigma].to_numpy().reshape(len(effects), -1),
        )

    def design(self, rows: pd.DataFrame) -> Floats:
        return np.asarray(self.term.expr.eval_new_data(rows), dtype=float).reshape(len(rows), -1)

    def position(self, rows: pd.DataFrame) -> Integers:
        """Each row's group, or -1."""
        found = self.positions.reindex(pd.MultiIndex.from_frame(rows[self.columns]))
        return np.asarray(found.fillna(-1), dtype=np.int64)

    @cached_property
    def of_a_new_group(self) -> Floats:
        rng = np.random.default_rng(zlib.crc32(self.term.name.encode()))
        return self.sds * rng.standard_normal(self.sds.shape)


@dataclass(frozen=True, eq=False)
class BambiMeans:
    """Called with rows, and perhaps some draws' numbers, it gives means as draws by rows.

    Attributes
    ----------
    rows
        The data that Bambi kept, indexed by position.
    draws
        The posterior, chain after chain along `draw`.
    studies
        The labels of the column `study`, in the order of the positions that rows will hold.
    """

    model: Any
    rows: pd.DataFrame
    draws: "xr.Dataset"
    chains: int
    treatment: str | None
    groups: tuple[GroupTerm, ...]
    study: str | None = None
    studies: pd.Series | None = None
    clusters: frozenset[str] = frozenset()

    @classmethod
    def of(cls, model: Any, posterior: "xr.Dataset", treatment: str | None) -> "BambiMeans":
        parent, *others = FAMILIES[model.family.name].parameters
        for name in set(others) & model.conditional_parameters.keys():
            if model.conditional_parameters[name].group_specific_terms:
                raise BayesTransportError(
                    f"The mean depends on {name!r}, which has group terms of its own. Write the "
                    "mean that you want as a function, and give that to external_fit."
                )
        used = columns_of(model, model.conditional_parameters)
        used |= term_columns(model.response_term.term, model)
        rows = model.data.reset_index(drop=True).dropna(subset=sorted(used))
        draws = posterior.drop_dims("__obs__", errors="ignore").stack(sample=("chain", "draw"))
        draws = draws.drop_vars(["sample", "chain", "draw"]).rename(sample="draw")
        draws = draws.transpose("draw", ...)
        terms = model.conditional_parameters[parent].group_specific_terms.values()
        groups = tuple(GroupTerm.of(term, model, rows, draws) for term in terms)
        for parameter in model.conditional_parameters.values():
            common = filter(None, (parameter.intercept_term, *parameter.common_terms.values()))
            _require_variables(draws, [term.alias or term.name for term in common])
        return cls(model, rows, draws, posterior.sizes["chain"], treatment, groups)

    @property
    def family(self) -> Family:
        return FAMILIES[self.model.family.name]

    @property
    def _parent(self) -> Any:
        return self.model.conditional_parameters[self.family.parameters[0]]

    @property
    def _parent_link(self) -> Any:
        return self.model.family.link[self.family.parameters[0]]

    @property
    def link(self) -> str:
        """Bambi's own, unless delta on that scale could make a mean impossible."""
        own = self._parent_link.name
        return str(own) if own in LINKS and own != "identity" else self.family.link

    @cached_property
    def _terms(self) -> list[Any]:
        own = (self.model.conditional_parameters.get(name) for name in self.family.parameters)
        return [term for parameter in own if parameter for term in parameter.terms.values()]

    @cached_property
    def log_exposure(self) -> Floats | None:
        """A count's offset, where it is nothing but the log of an exposure."""
        offsets, model = list(self._parent.offset_terms.values()), self.model
        own = {c for term in offsets for c in term_columns(term.term, model)}
        is_shared = any(own & term_columns(t.term, model) for t in self._terms if t not in offsets)
        is_count = self.family.ours in ("poisson", "negative_binomial")
        is_in_proportion = self._parent_link.name == "log" and "hurdle" not in model.family.name
        if not own or is_shared or not is_count or not is_in_proportion:
            return None
        return np.asarray(sum(np.ravel(term.data) for term in offsets), dtype=float)

    @cached_property
    def covariates(self) -> set[str]:
        """The columns that the mean reads, other than as groups or as an exposure."""
        terms = [t for t in self._terms if t.kind != "offset" or self.log_exposure is None]
        return {c for t in terms for c in term_columns(getattr(t.term, "expr", t.term), self.model)}

    @property
    def modifiers(self) -> set[str]:
        """The columns that share a term with the treatment."""
        own = (term_columns(term.term, self.model) for term in self._terms)
        return {column for columns in own if self.treatment in columns for column in columns}

    @property
    def columns_needed(self) -> set[str]:
        grouping = {column for group in self.groups for column in group.columns}
        return self.covariates | (grouping - self.clusters - {self.study})

    def new_study(self, arms: pd.DataFrame) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """By kind, the coding and the SDs of a new study's own terms, given a row for each arm."""
        codings, sds, rows = {}, {}, self._completed(arms)
        for kind, reads in (("study_intercept", set()), ("study_effect", {self.treatment})):
            if own := [g for g in self.groups if g.columns == [self.study] and g.reads == reads]:
                codings[kind] = np.hstack([group.design(rows) for group in own])
                sds[kind] = np.hstack([group.sds for group in own])
        on_link = "log" if "lognormal" in self.model.family.name else self._parent_link.name
        is_truncated = self.family.mean in (_hurdle_poisson, _hurdle_negative_binomial)
        if codings and (on_link != self.link or is_truncated):
            raise BayesTransportError(
                f"A new {self.study!r} shifts this model on a scale other than the {self.link} of "
                f"its mean. Give from_bambi cluster={self.study!r} to average over the groups."
            )
        return codings, sds

    def __call__(self, rows: pd.DataFrame, draws: Integers | None = None) -> Floats:
        chosen = slice(None) if draws is None else draws
        full = self._completed(rows)
        parent, *others = self._parameters(full, chosen)
        if not self.groups:
            means = self.family.mean(parent, *others)
        else:
            added, variance = self._group_effects(full, chosen)
            eta, sd = self._parent_link.link(parent) + added, np.sqrt(variance)
            nodes = normal_nodes(sd) if np.any(sd) and self.link != "identity" else [(0.0, 1.0)]
            at = (self._parent_link.linkinv(eta + node * sd) for node, _ in nodes)
            weighted = zip(nodes, at, strict=True)
            means = np.asarray(sum(w * self.family.mean(own, *others) for (_, w), own in weighted))
        if self.log_exposure is not None:  # every row has the first one's exposure
            means = means / np.exp(self.log_exposure[0])
        return means if draws is not None else means.reshape(self.chains, -1, len(rows))

    def _completed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With the first participant's values in any column that the mean does not depend on."""
        used = sorted(columns_of(self.model, self.model.conditional_parameters) - set(rows))
        first = self.rows[used].iloc[np.zeros(len(rows), dtype=np.int64)].reset_index(drop=True)
        full = pd.concat([rows.reset_index(drop=True), first], axis=1)
        if self.studies is not None:
            full[self.study] = self.studies.array.take(np.maximum(rows[STUDY].to_numpy(), 0))
        return full

    def _parameters(self, rows: pd.DataFrame, chosen: Any) -> list[Floats]:
        """Those of the mean, without group terms, as draws by rows."""
        import xarray as xr

        draws = self.draws.isel(draw=chosen)
        draws = draws.assign_coords(draw=np.arange(draws.sizes["draw"])).expand_dims(chain=[0])
        tree = xr.DataTree.from_dict({"posterior": draws})
        self.model.predict(tree, data=rows, include_group_specific=False)
        parameters = self.model.parameters
        found = (tree["posterior"][parameters[n].alias or n] for n in self.family.parameters)
        return [own.to_numpy().reshape(draws.sizes["draw"], -1) for own in found]

    def _group_effects(self, rows: pd.DataFrame, chosen: Any) -> tuple[Any, Any]:
        """What the rows' own groups add, and the variance of what is averaged over."""
        added, variance = 0.0, 0.0
        for group in self.groups:
            design, position = group.design(rows), group.position(rows)
            is_nested = self.study in group.columns and len(group.columns) > 1
            if is_nested or self.clusters & set(group.columns):
                variance = variance + group.sds[chosen] ** 2 @ design.T**2
                continue
            new = group.of_a_new_group[chosen]
            if self.study in group.columns:
                position = np.where(rows[STUDY] < 0, -1, position)
                # A new study's baseline and effect are delta's. Its other slopes are drawn here.
                new = new * (not group.reads <= {self.treatment})
            effects = np.concatenate([group.effects[chosen], new[:, None]], axis=1)
            for slope, column in enumerate(design.T):
                added = added + effects[:, position, slope] * column
        return added, variance


def _require_variables(draws: "xr.Dataset", names: Iterable[str]) -> None:
    if lacking := [name for name in names if name not in draws]:
        raise BayesTransportError(
            f"idata has no draws of {lacking[0]!r}. Pass what this model's own fit returned."
        )
