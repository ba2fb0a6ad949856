"""CPU seconds of the cases that grow awkward: many groups, targets, levels, studies or blanks.

Arguments: the names of cases, or none for all. Each runs in a process of its own, after its data
are made and the package is imported. Every fit has the default 4,000 draws.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayestransport as bt

COLUMNS = list("abcde")
CASES = {}
rng = np.random.default_rng(1)


def case(function):
    CASES[function.__name__] = function
    return function


def timed(step, job, per=1):
    start = time.process_time()
    found = job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {step} | {(time.process_time() - start) / per:.2f} | {peak:,.0f} |", flush=True)
    return found


def people(size, shift=0.0):
    return pd.DataFrame(rng.normal(shift, size=(size, len(COLUMNS))).round(2), columns=COLUMNS)


def areas(size, count):
    return pd.Series(rng.integers(count, size=size)).map("area {}".format)


def trial_rows(size):
    rows = people(size).assign(arm=rng.integers(2, size=size))
    eta = 0.4 * rows["a"] + rows["arm"] * (0.4 + 0.2 * rows["b"]) - 0.5
    time_to_event = rng.exponential(np.exp(-eta))
    return rows.assign(
        y=(rng.logistic(size=size) < eta).astype(int),
        score=eta + rng.normal(5, size=size),
        time=time_to_event.clip(max=2),
        event=time_to_event < 2,
    )


def fitted(evidence, **terms):
    return bt.fit(bt.Model(evidence, **terms), seed=1, progress=False)


def logit_fit():
    """A fit that has been transported once, as in any run of several analyses."""
    fit = fitted(bt.Trial(trial_rows(5_000), outcome="y", treatment="arm"), modifiers=COLUMNS)
    bt.transport(fit, bt.Target.from_rows(people(50)))
    return fit


def by_area(rows, count):
    fit = logit_fit()
    table = people(rows, 0.2).assign(area=areas(rows, count))
    result = timed(
        f"{rows:,} rows: transport", lambda: bt.transport(fit, bt.Target.from_rows(table))
    )
    timed(f"`effect_by`, {count:,} groups", lambda: bt.effect_by(result, "area"))
    return result, table


def reported(name, fit, target, **options):
    result = timed(f"{name}: transport", lambda: bt.transport(fit, target, **options))
    timed(f"{name}: summary", result.summary)
    with tempfile.TemporaryDirectory() as folder:
        timed(f"{name}: report", lambda: bt.write_report(result, Path(folder, "report.html")))
        timed(f"{name}: save", lambda: result.save(Path(folder, "result.nc")))


def network(studies, size):
    study, is_treated = np.divmod(np.arange(2 * studies), 2)
    chance = 1 / (1 + np.exp(rng.normal(0.8, 0.3, studies)[study] - 0.5 * is_treated))
    table = pd.DataFrame({"study": study, "arm": is_treated * (1 + study % 10), "n": size, "sd": 8})
    table = table.assign(events=rng.binomial(size, chance), age=rng.normal(55, 4, studies)[study])
    roles = {"study": "study", "treatment": "arm", "control": 0, "events": "events", "n": "n"}
    return bt.PublishedArms(table, summaries={"age": {"mean": "age", "sd": "sd"}}, **roles)


@case
def groups():
    result, table = by_area(50_000, 300)
    timed("`effect(by=)`, 300 groups", lambda: result.effect(by="area"))
    timed("`individual_effect`, 1,000 rows", lambda: bt.individual_effect(result, table[:1_000]))


@case
def counties():
    by_area(1_000_000, 3_000)


@case
def targets():
    fit = logit_fit()
    each = {k: bt.Target.from_rows(people(500, rng.normal(0, 0.2))) for k in range(200)}
    results = timed(
        "200 targets of 500 rows: each transport",
        lambda: {name: bt.transport(fit, target) for name, target in each.items()},
        per=len(each),
    )
    timed("`compare`, all 200", lambda: bt.compare(results))


@case
def levels():
    rows, target = (t.assign(area=areas(len(t), 500)) for t in (trial_rows(20_000), people(20_000)))
    trial = bt.Trial(rows, outcome="score", treatment="arm")
    fit = timed("500-level modifier: fit", lambda: fitted(trial, modifiers=["a", "area"]))
    reported("500-level modifier", fit, bt.Target.from_rows(target))


@case
def studies():
    arms, shared = network(150, 200), [list(range(1, 11))]
    fit = timed("150 studies: fit", lambda: fitted(arms, modifiers="age", same_modifiers=shared))
    reported("150 studies", fit, bt.Target.from_summaries({"age": {"mean": 57, "sd": 7}}, n=500))


@case
def sparse():
    arms = network(30, 12)
    timed("30 sparse studies: fit", lambda: fitted(arms))


@case
def survival():
    trial = bt.Trial(trial_rows(20_000), outcome="time", event="event", treatment="arm")
    fit = timed("20,000 survival times: fit", lambda: fitted(trial, modifiers=COLUMNS))
    target = bt.Target.from_rows(people(20_000, 0.2))
    reported("20,000 survival times", fit, target, quantity=bt.RestrictedMean(1.5))


@case
def blanks():
    fit, table = logit_fit(), people(50_000, 0.2)
    table = table.mask(rng.random(table.shape) < 0.05)
    timed(
        "50,000 rows with blanks: transport", lambda: bt.transport(fit, bt.Target.from_rows(table))
    )


@case
def odds_ratio():
    trial = bt.Trial(trial_rows(40_000), outcome="y", treatment="arm")
    paper = bt.PublishedEffects(
        {"log_or": [0.45], "se": [0.1], "n": [2_000], "mean": [0.3], "sd": [1.0]},
        estimate="log_or",
        se="se",
        n="n",
        scale="log_odds_ratio",
        arm=1,
        versus=0,
        summaries={"a": {"mean": "mean", "sd": "sd"}},
    )
    timed("One odds ratio beside 40,000 rows: fit", lambda: fitted([trial, paper], modifiers="a"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        warnings.simplefilter("ignore", bt.BayesTransportWarning)
        bt.transport, bt.fit, bt.Model, bt.effect_by  # noqa: B018
        CASES[sys.argv[2]]()
        sys.exit()
    print("| Step | CPU seconds | Peak MB so far |\n|---|--:|--:|", flush=True)
    for name in sys.argv[1:] or CASES:
        subprocess.run([sys.executable, __file__, "--run", name], check=True)
