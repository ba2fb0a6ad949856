"""One small simulated result of each kind that a report must serve."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import bayestransport as bt
from tests.harbor import harbor_fit, harbor_rows, ridge

SCRIPT, MATH, FORMULA = "<script>alert(1)</script>", r"$x$ and $\oops$", "=1+1"
KINDS = {}


def kind(make):
    @cache
    def made():
        with warnings.catch_warnings(action="ignore", category=bt.BayesTransportWarning):
            return make()

    KINDS[make.__name__] = made
    return made


def people(size=1200, older=0.0, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.normal(60 + older, 8, size).clip(45, 75).round()})
    rows["sex"] = rng.choice(["female", "male"], size, p=[0.4 + older / 20, 0.6 - older / 20])
    rows["arm"] = rng.choice(["placebo", "drug"], size)
    eta = (rows["age"] - 60) / 20 - 0.6 * (rows["arm"] == "drug")
    rows["stroke"] = rng.binomial(1, expit(eta - 1))
    time = rng.exponential(20 * np.exp(-eta))
    return rows.assign(months=time.clip(max=36), died=time < 36, risk=expit(eta - 1))


def fitted(evidence, **options):
    return bt.fit(bt.Model(evidence, **options), seed=1, progress=False, engine="direct")


def clinic():
    return bt.Target.from_rows(people(400, 3, seed=1)[["age", "sex"]], name="Clinic")


@kind
def harbor():
    delta = bt.Prior("Normal", mu=-1, sigma=1.5)
    return bt.transport(harbor_fit(), ridge(400), unmeasured=delta)


@kind
def binary():
    rows = people()
    rows.loc[:6, "stroke"] = np.nan
    trial = bt.Trial(rows, outcome="stroke", treatment="arm", control="placebo", better="lower")
    return bt.transport(fitted(trial, modifiers=["age", "sex"]), clinic())


@kind
def person():
    return bt.individual_effect(binary(), {"age": 70, "sex": "male"})


@kind
def survival():
    trial = bt.Trial(people(), outcome="months", event="died", treatment="arm", control="placebo")
    return bt.transport(fitted(trial, modifiers="sex"), clinic(), quantity=bt.SurvivalAt(24))


@kind
def plain():
    source = bt.Trial(people(), outcome="stroke", treatment=None, name="Registry")
    return bt.transport(fitted(source, prognostic=["age", "sex"]), clinic())


@kind
def published():
    table = pd.DataFrame(
        {"study": list("ABCDE"), "log_or": [-0.5, -0.2, -0.7, 0.1, -0.4], "se": 0.2}
    )
    effects = bt.PublishedEffects(
        table, estimate="log_or", se="se", scale="log_odds_ratio", study="study"
    )
    return bt.transport(fitted(effects), ridge())


@kind
def restricted():
    shares = pd.DataFrame({"prep": ["less", "more", "none"], "share": [0.5, 0.3, 0.2]})
    target = bt.Target.from_shares(shares, share="share", name="Ridge")
    return bt.transport(harbor_fit(), target, unsupported="restrict")


@kind
def piloted():
    rows = harbor_rows(200, effects=(7, 1), seed=2)
    pilot = bt.Trial(rows, outcome="score", treatment="arm", control="usual")
    return bt.transport(harbor_fit(), ridge(), pilot=pilot)


@kind
def adherence():
    rows = harbor_rows()
    attends = (rows["arm"] == "tutoring") & (np.arange(len(rows)) % 5 > 0)
    rows = rows.assign(attends=np.where(attends, "yes", "no"), score=rows["score"] + 3 * attends)
    trial = bt.Trial(rows, outcome="score", treatment="arm", control="usual")
    diagram = "S -> prep -> score; S -> attends; arm -> attends -> score; arm -> score"
    table = pd.DataFrame({"arm": "tutoring", "attends": ["yes", "no"], "n": [30, 70]})
    fit = fitted(trial, diagram=diagram, mediators="attends")
    return bt.transport(fit, ridge(), adherence=bt.Adherence(table, count="n"))


@kind
def awkward():
    """Seven arms, with labels that are long or look like code."""
    arms = ["usual", SCRIPT, MATH, FORMULA, "a | b *c*", "_" + "W" * 70, "long label " * 9 + "end"]
    rows = harbor_rows(1400).assign(arm=np.resize(arms, 1400))
    rows["prep"] = rows["prep"].map({"less": SCRIPT, "more": MATH})
    rows[MATH] = rows.pop("score") + np.resize(np.arange(7), 1400)
    trial = bt.Trial(
        rows, outcome=MATH, treatment="arm", control="usual", name=SCRIPT, better="higher"
    )
    shares = pd.DataFrame({"prep": [SCRIPT, MATH], "share": [0.7, 0.3]})
    target = bt.Target.from_shares(shares, share="share", name=MATH)
    return bt.transport(fitted(trial, modifiers="prep"), target)


@kind
def prediction():
    pilot = people(900, 3, seed=2).assign(year=np.resize([2021, 2022, 2023], 900))
    pilot["stroke"] |= (pilot["year"] == 2023) & (np.arange(900) % 4 == 0)
    options = {"outcome": "stroke", "prediction": "risk", "by": ["age", "sex"], "seed": 1}
    return bt.prediction_risk(people(), clinic(), pilot=pilot, period="year", **options)
