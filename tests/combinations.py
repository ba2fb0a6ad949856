"""Seeded combinations of evidence, target and options, all from one world with a known truth."""

import random
from dataclasses import dataclass, fields
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, gamma, gammainc

import bayestransport as bt
from tests.simulate import FAMILIES

ARMS = ("usual", "new", "other")
DIAGRAM = "S -> x -> y; x -> group -> y; arm -> y"
EVIDENCE = ("rows", "studies", "clusters", "counts", "plain", "mediators", "domains")
EVIDENCE += ("published arms", "published effects", "mixed")
TARGETS = ("rows", "weights", "survey", "counts", "shares", "summaries", "study", "blanks")
TARGETS += ("fill-in", "thinned", "new level", "past the edge")
DELTA = bt.Prior("Normal", mu=-0.05, sigma=0.1)
UNMEASURED = {
    "default": "default",
    "none": None,
    "number": -0.1,
    "prior": DELTA,
    "where": [
        bt.Unmeasured("local", DELTA, where="group == 'a'"),
        bt.Unmeasured("level", DELTA, on="baseline", where="x > 0"),
    ],
    "arm": [bt.Unmeasured("comparator", DELTA, arm="usual"), bt.Unmeasured("dose", 0.1, arm="new")],
    "outcome": bt.Unmeasured.modifier("hidden", gap=0.2, interaction=DELTA),
    "factor": bt.Unmeasured("scale-up", bt.Prior("Beta", alpha=8, beta=2), scale="factor"),
}
UNSUPPORTED = {"restrict": "restrict", "extrapolate": "extrapolate", "prior": DELTA, "zero": 0.0}
BASELINES = ("link", "difference", "ratio", "treated")
PILOTS = ("rows", "no covariates", "one arm", "estimate")
SCALES = {"gaussian": "difference", "binomial": "log_odds_ratio", "poisson": "log_rate_ratio"}
SCALES["survival"] = "log_hazard_ratio"


def people(size, rng, shift=0.0, step=0.5):
    x = (rng.normal(shift, 1, size).clip(-2, 2) / step).round() * step
    group = np.digitize(0.5 * x + rng.logistic(size=size), [-0.5, 0.8])
    region = rng.choice(["north", "south"], size)
    return pd.DataFrame({"x": x, "group": np.array(list("abc"))[group], "region": region})


def linear(rows, arm):
    x, is_c = rows["x"].to_numpy(), (rows["group"] == "c").to_numpy()
    return -0.3 + 0.4 * x + 0.3 * is_c + (arm > 0) * (0.2 + 0.3 * arm + 0.3 * x - 0.4 * is_c)


def outcomes(family, arms, size, seed, shift=0.0, sites=1):
    """Attending does nothing, so that one truth serves with and without the mediator."""
    rng = np.random.default_rng(seed)
    rows, arm = people(size, rng, shift), rng.integers(arms, size=size)
    eta, years = linear(rows, arm), rng.choice([0.5, 1.0, 2.0], size)
    time = rng.weibull(1.5, size) / np.exp(eta / 1.5)
    y = {
        "gaussian": (eta + rng.normal(size=size)).round(),
        "binomial": (rng.logistic(size=size) < eta).astype(int),
        "poisson": rng.poisson(np.exp(eta) * years),
        "negative_binomial": rng.poisson(np.exp(eta) * years * rng.gamma(2, 0.5, size)),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "student_t": eta + rng.standard_t(4, size),
        "survival": np.minimum(time, years),
    }[family]
    return rows.assign(
        y=y,
        arm=np.array(ARMS)[arm],
        years=years,
        event=(time <= years).astype(int),
        site=[f"site {k}" for k in rng.integers(sites, size=size)],
        attends=np.where((arm > 0) & (rng.random(size) < 0.7), "yes", "no"),
    )


def as_trial(rows, family, arms, **options):
    roles = {"treatment": "arm", "control": "usual"} if arms > 1 else {"treatment": None}
    roles["exposure"] = "years" if family in ("poisson", "negative_binomial") else None
    roles["event"] = "event" if family == "survival" else None
    return bt.Trial(rows, outcome="y", family=family, better="higher", **roles, **options)


def published_arms(rows, family):
    by_site = rows.assign(**{g: rows["group"] == g for g in "abc"}).groupby("site")
    table = by_site.agg(mx=("x", "mean"), sx=("x", "std"), **{g: (g, "mean") for g in "abc"})
    summaries = {"x": {"mean": "mx", "sd": "sx", "min": -2, "max": 2}}
    summaries["group"] = {g: g for g in "abc"}
    arms = rows.groupby(["site", "arm"], as_index=False).agg(
        n=("y", "size"), total=("y", "sum"), m=("y", "mean"), s=("y", "std"), t=("years", "sum")
    )
    roles = {
        "gaussian": {"n": "n", "mean": "m", "sd": "s"},
        "binomial": {"n": "n", "events": "total"},
        "poisson": {"n": "n", "events": "total", "exposure": "t"},
        "survival": {"time": "y", "event": "event"},
    }[family]
    data = (rows if family == "survival" else arms).join(table, on="site")
    names = {"treatment": "arm", "control": "usual", "study": "site", "outcome": "y"}
    return bt.PublishedArms(data, summaries=summaries, better="higher", **names, **roles)


def published_effects(family, arms):
    effects = pd.DataFrame(
        {
            "site": f"site {site}",
            "group": g,
            "arm": ARMS[arm],
            "e": 0.2 + 0.3 * arm - 0.4 * (g == "c"),
        }
        for site in range(3)
        for g in "abc"
        for arm in range(1, arms)
    ).assign(se=0.2, n=50, m=50)
    roles = {"estimate": "e", "se": "se", "by": "group", "study": "site", "arm": "arm", "n": "n"}
    names = {"versus": "usual", "outcome": "y", "treatment": "arm", "better": "higher"}
    names["versus_n"] = "m"
    return bt.PublishedEffects(effects, scale=SCALES[family], **roles, **names)


@cache
def evidence_of(kind, family, arms):
    """The sources, and the model's other arguments."""
    sites = {"clusters": 20, "rows": 1, "counts": 1, "plain": 1, "mediators": 1}.get(kind, 3)
    rows = outcomes(family, arms, 900, seed=0, sites=sites)
    terms = {"modifiers" if arms > 1 else "prognostic": ["x", "group"]}
    terms["diagram"] = DIAGRAM if arms > 1 else DIAGRAM.removesuffix("; arm -> y")
    if kind == "published effects":
        return published_effects(family, arms), {}
    if kind == "published arms":
        return published_arms(rows, family), {"prognostic": ["x"]}
    if kind == "mixed":
        own = as_trial(rows[rows["site"] == "site 0"], family, arms, study="site")
        return [own, published_arms(rows[rows["site"] != "site 0"], family)], terms
    if kind == "counts":
        rows = rows.value_counts().rename("n").reset_index()
    if kind == "mediators":
        terms["diagram"] += "; S -> attends; arm -> attends -> y"
        terms["mediators"] = "attends"
    if kind == "domains":
        terms["diagram"] = bt.SelectionDiagram(f"{DIAGRAM}; T -> y", selection=["S", "T"])
        terms["domains"] = {"site 0": ["S"], "site 1": ["S"], "site 2": ["S", "T"]}
    role = {"clusters": "cluster", "studies": "study", "domains": "study"}.get(kind)
    options = {"count": "n"} if kind == "counts" else {role: "site"} if role else {}
    return as_trial(rows, family, arms, **options), terms


@cache
def fit_of(kind, family, arms, engine):
    evidence, terms = evidence_of(kind, family, arms)
    return bt.fit(bt.Model(evidence, **terms), seed=1, draws=100, engine=engine, progress=False)


@cache
def target_people(kind):
    rng = np.random.default_rng(1)
    rows = people(8000, rng, 0.4, 1e-4) if kind == "thinned" else people(400, rng, 0.4)
    rows["w"] = rng.integers(1, 4, len(rows)) if kind in ("weights", "survey") else 1
    if kind == "new level":
        rows.loc[:39, "group"] = "d"
    if kind == "past the edge":
        rows.loc[:39, "x"] = 5.0
    return rows


def target_of(kind, fit):
    rows = target_people(kind)
    cells = rows.drop(columns="w").value_counts().rename("n").reset_index()
    match kind:
        case "weights":
            return bt.Target.from_rows(rows, weights="w")
        case "survey":
            design = rows.assign(stratum=rows.index % 4, unit=rows.index % 24)
            return bt.Target.from_rows(design, weights="w", strata="stratum", cluster="unit")
        case "counts":
            return bt.Target.from_counts(cells, count="n")
        case "shares":
            return bt.Target.from_shares(cells.assign(n=cells["n"] / len(rows)), share="n")
        case "summaries":
            x = {"mean": rows["x"].mean(), "sd": rows["x"].std(), "min": -2, "max": 2}
            group = rows["group"].value_counts(normalize=True).to_dict()
            return bt.Target.from_summaries({"x": x, "group": group}, n=len(rows))
        case "study":
            return bt.Target.from_study(fit, fit.description.predictor.studies[0])
        case "blanks":
            holes = {"group": rows.index % 9 > 0, "x": rows.index % 11 > 0}
            return bt.Target.from_rows(
                rows.assign(**{c: rows[c].where(h) for c, h in holes.items()})
            )
        case "fill-in":
            return bt.Target.from_rows(rows.drop(columns="group"))
    return bt.Target.from_rows(rows)


@dataclass(frozen=True)
class Case:
    family: str = "gaussian"
    evidence: str = "rows"
    arms: int = 2
    target: str = "rows"
    unmeasured: str = "default"
    unsupported: str | None = None
    baseline: str | None = None
    pilot: str | None = None
    quantity: str | None = None
    sites: int = 1
    scale: str | None = None

    @classmethod
    def drawn(cls, seed, families=FAMILIES, kinds=EVIDENCE):
        pick = random.Random(seed).choice
        evidence, target = pick(kinds), pick(TARGETS)
        family = pick([f for f in families if f in SCALES or evidence in ("rows", "plain")])
        arms = 1 if evidence == "plain" else pick([2, 2, 3])
        observed = pick([None, None, "baseline", "pilot"])
        has_gaps = target in ("new level", "past the edge")
        is_time = family == "survival" and evidence != "published effects"
        scales = {"binomial": ["odds_ratio", "ratio"], "poisson": ["hazard_ratio"]}
        scales["survival"] = ["hazard_ratio", "ratio"]
        return cls(
            family,
            evidence,
            arms,
            target,
            pick([*UNMEASURED, "default"] if arms > 1 else list(UNMEASURED)[:4]),
            pick([*UNSUPPORTED, None] if has_gaps else [None, None, "restrict"]),
            pick(BASELINES) if observed == "baseline" else None,
            pick(PILOTS) if observed == "pilot" else None,
            pick(["at", "restricted mean"] if is_time else [None] * 5 + ["layer"]),
            pick([1, 1, 4]) if evidence == "studies" else 1,
            pick([None, None, *scales.get(family, ())]) if arms > 1 else None,
        )

    def __str__(self):
        own = (f for f in fields(self) if getattr(self, f.name) != f.default)
        return ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in own)

    def truth(self):
        """Each arm's true mean in the target, or its quantity for a time to an event."""
        rows = target_people(self.target)
        eta = np.array([linear(rows, arm) for arm in range(self.arms)])
        means = {"gaussian": eta, "student_t": eta, "binomial": expit(eta)}
        means = means.get(self.family, np.exp(eta))
        if self.quantity == "at":
            means = np.exp(-means)
        if self.quantity == "restricted mean":
            means = gamma(5 / 3) * gammainc(2 / 3, means) / means ** (2 / 3)
        return np.average(means, axis=1, weights=rows["w"])

    def options(self):
        """The arguments of `transport`. A baseline and a pilot agree with the truth."""
        quantities = {"at": bt.SurvivalAt(1), "restricted mean": bt.RestrictedMean(1)}
        quantities["layer"] = bt.Expected(bt.Layer(deductible=0.5, limit=2))
        options = {
            "unmeasured": UNMEASURED[self.unmeasured],
            "unsupported": UNSUPPORTED.get(self.unsupported),
            "quantity": quantities.get(self.quantity),
            "sites": self.sites,
            "pilot": self.pilot and self._pilot(),
        }
        if self.baseline:
            arm = int(self.baseline == "treated" and self.arms > 1)
            carry = self.baseline if self.baseline in ("difference", "ratio") else None
            known = {"mean": self.truth()[arm], "se": 0.02, "arm": ARMS[arm] if arm else None}
            options["baseline"] = bt.Baseline(carry=carry, **known)
        if self.evidence == "mediators":
            table = pd.MultiIndex.from_product([ARMS[1 : self.arms], ["yes", "no"]])
            table = table.to_frame(index=False, name=["arm", "attends"]).assign(n=50)
            options["adherence"] = bt.Adherence(table, count="n")
        return options

    def _pilot(self):
        rows = outcomes(self.family, self.arms, 200, seed=2, shift=0.4)
        if self.pilot == "estimate":
            table = pd.DataFrame({"e": [np.diff(self.truth()[:2]).sum()], "se": 0.1})
            names = {"arm": "new", "versus": "usual", "scale": "difference"}
            return bt.PublishedEffects(table, estimate="e", se="se", **names)
        if self.pilot == "one arm":
            return as_trial(rows[rows["arm"] == "usual"], self.family, 1)
        unseen = ["x", "group", "attends"] if self.pilot == "no covariates" else []
        return as_trial(rows.drop(columns=unseen), self.family, self.arms)
