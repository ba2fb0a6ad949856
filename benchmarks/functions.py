"""CPU seconds of each public function and command, at a usual size and at ten times that.

Arguments: the names of analyses, or none for all. Every fit has 1,000 draws. A usual
analysis has 1,000 people in the evidence and 2,000 in the target, or 8 studies.
"""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

import numpy as np
import pandas as pd
from matplotlib import pyplot

import bayestransport as bt

COLUMNS = ["age", "income", "region", "smokes"]
ROLES = {"treatment": "arm", "better": "higher"}
ANALYSES = {}
rng = np.random.default_rng(2)


def analysis(steps):
    """`steps(times, folder)` yields names and jobs, and is sent what each job returned."""
    ANALYSES[steps.__name__] = steps
    return steps


def people(size, older=0):
    columns = {
        "age": rng.normal(55 + older, 11, size).round(),
        "income": rng.lognormal(10, 0.5, size).round(-1),
        "region": rng.choice(list("NESWC"), size, p=[0.4, 0.25, 0.2, 0.1, 0.05]),
        "smokes": rng.random(size) < 0.2,
    }
    return pd.DataFrame(columns)


def participants(size, sites=1):
    rows = people(size).assign(arm=rng.integers(2, size=size), site=rng.integers(sites, size=size))
    z = (rows["age"] - 55) / 11
    eta = 0.5 * z + 0.2 * np.sin(rows["site"]) + rows["arm"] * (0.4 + 0.2 * rows["smokes"])
    latent, time_to_event = eta + rng.logistic(size=size), rng.exponential(np.exp(eta))
    return rows.assign(
        y=latent > 0.5,
        score=latent + 10,
        grade=np.digitize(latent, [-1, 0, 1, 2]),
        cost=(latent > 0) * rng.gamma(2, 100 * np.exp(eta)),
        time=time_to_event.clip(max=2),
        cause=(time_to_event < 2) * rng.integers(1, 3, size=size),
        took=rows["arm"] * (rng.random(size) < 0.7),
        risk=1 / (1 + np.exp(0.4 - 0.5 * z)),
    )


def fitted(evidence, **terms):
    return bt.fit(bt.Model(evidence, **terms), seed=1, draws=250)


def carried(rows, times, quantity=None, **roles):
    trial = bt.Trial(rows, **ROLES, **roles)
    fit = yield "fit", lambda: fitted(trial, modifiers=COLUMNS)
    target = bt.Target.from_rows(people(2_000 * times, older=4))
    result = yield "transport", lambda: bt.transport(fit, target, quantity=quantity)
    yield "summary", result.summary
    return result


def plotted(*plots):
    """Each function with its arguments, drawn as it would be on a screen."""
    for plot, *arguments in plots:
        yield plot.__name__, lambda p=plot, a=arguments: p(*a).figure.canvas.draw()
        pyplot.close("all")


def reported(result, folder):
    yield "write_report", lambda: bt.write_report(result, folder / "report.html")
    yield "save", lambda: result.save(folder / "result.nc")
    yield "load", lambda: bt.load(folder / "result.nc")


@analysis
def risk(times, folder):
    result = yield from carried(participants(1_000 * times), times, outcome="y")
    fit, target, table = result.fit, result.target, people(200 * times)
    baseline = bt.Baseline(events=400, n=1_000)
    anchored = yield "transport(baseline=)", lambda: bt.transport(fit, target, baseline=baseline)
    pilot = bt.Trial(participants(50 * times), outcome="y", **ROLES)
    yield "transport(pilot=)", lambda: bt.transport(fit, target, pilot=pilot)
    yield "compare", lambda: bt.compare({"one": result, "two": bt.transport(fit)})
    yield "effect_by", lambda: bt.effect_by(result, ["region", "age"])
    yield "individual_effect", lambda: bt.individual_effect(result, table)
    yield "baseline_scales", lambda: bt.baseline_scales(anchored)
    tipping = yield "tipping_point", lambda: bt.tipping_point(result, threshold=0)
    yield "modifier_curve", lambda: bt.modifier_curve(fit, "age")
    yield "prior_predictive", lambda: bt.prior_predictive(fit.model, target)
    for function in (bt.decide, bt.value_of_information):
        yield function.__name__, lambda f=function: f(result, cost=1, value=10)
    for function in (bt.modifier_importance, bt.model_fit):
        yield function.__name__, lambda f=function: f(fit)
    for function in (bt.explain_shift, bt.e_value, bt.power_scaling):
        yield function.__name__, lambda f=function: f(result)
    weights = yield "weighting_check", lambda: bt.weighting_check(result)
    others = yield "prior_sensitivity", lambda: bt.prior_sensitivity(result)
    of_results = bt.plot_effects, bt.plot_mix, bt.plot_overlap, bt.plot_uncertainty
    yield from plotted(
        *((plot, result) for plot in (*of_results, bt.plot_subgroups)),
        (bt.plot_modifiers, fit),
        (bt.plot_tipping, tipping),
        (bt.plot_tipping_contour, tipping),
        (bt.plot_weights, weights),
        (bt.plot_sensitivity, others),
        (bt.plot_diagram, fit.description.diagram),
    )
    yield from reported(result, folder)


@analysis
def sites(times, folder):
    rows = participants(1_000 * times, sites=8 * times)
    result = yield from carried(rows, times, outcome="score", study="site")
    held = yield (
        "leave_one_study_out, each",
        lambda: bt.leave_one_study_out(result.fit, studies=[0]),
    )
    yield from plotted((bt.plot_held_out, held), (bt.plot_studies, result))
    yield from reported(result, folder)


@analysis
def network(times, folder):
    arms = [rng.choice(5, 2, replace=False) for _ in range(8 * times - 4)]
    arms = np.concatenate([[0, 1, 0, 2, 0, 3, 0, 4], *arms])
    table = pd.DataFrame({"study": np.arange(len(arms)) // 2, "arm": arms, "n": 150})
    table["events"] = rng.binomial(150, 0.3 + 0.03 * arms + 0.05 * np.sin(table["study"]))
    evidence = bt.PublishedArms(table, study="study", control=0, events="events", n="n", **ROLES)
    fit = yield "fit", lambda: fitted(evidence)
    result = yield "transport", lambda: bt.transport(fit)
    yield "node_split", lambda: bt.node_split(fit)
    yield "league_table", lambda: bt.league_table(result)
    yield "rank_arms", lambda: bt.rank_arms(result)
    yield from plotted((bt.plot_network, fit.model))
    yield from reported(result, folder)


@analysis
def competing_events(times, folder):
    roles = {"outcome": "time", "event": "cause", "cause": 1}
    result = yield from carried(participants(1_000 * times), times, bt.IncidenceAt(1.5), **roles)
    yield "survival_curves", lambda: bt.survival_curves(result)
    yield "survival_draws", lambda: bt.survival_draws(result, np.linspace(0, 1.5, 24 * times))
    yield "median_survival", lambda: bt.median_survival(result)
    yield from plotted((bt.plot_survival, result))
    months = np.linspace(0, 24, 60 * times)
    curve = {"months": months, "left": np.exp(-months / 20)}
    roles = {"time": "months", "survival": "left", "n": 300 * times}
    yield "reconstruct_times", lambda: bt.reconstruct_times(curve, **roles)


@analysis
def ordinal(times, folder):
    rows = participants(1_000 * times)
    result = yield from carried(rows, times, outcome="grade", family="ordinal")
    yield "level_shares", lambda: bt.level_shares(result)
    yield "chance_of_better", lambda: bt.chance_of_better(result)


@analysis
def costs(times, folder):
    rows = participants(1_000 * times)
    result = yield from carried(rows, times, outcome="cost", family="two_part")
    layer = bt.Expected(bt.Layer(deductible=200))
    yield "transport(Expected)", lambda: bt.transport(result.fit, result.target, quantity=layer)


@analysis
def uptake(times, folder):
    yield from carried(participants(1_000 * times), times, outcome="y", received="took")


@analysis
def blanks(times, folder):
    rows = participants(1_000 * times)
    holed = rows[["score", "age", "income"]].mask(rng.random((len(rows), 3)) < 0.1)
    yield from carried(rows.assign(**holed), times, outcome="score")


@analysis
def visits(times, folder):
    rows = participants(1_000 * times).reset_index()
    rows = pd.concat(
        [rows.assign(week=week).sample(frac=0.9, random_state=week) for week in range(4)]
    )
    rows["score"] += rng.normal(size=len(rows))
    yield from carried(rows, times, outcome="score", person="index", visit="week")


@analysis
def elsewhere(times, folder):
    rows, table = participants(1_000 * times), people(2_000 * times, older=4)
    slopes, trial = rng.normal(0.1, 0.01, (1_000, 1)), bt.Trial(rows, outcome="score", **ROLES)

    def predict(new):
        return 10 + slopes * (new["arm"] * np.log(new["income"])).to_numpy()

    fit = yield "external_fit", lambda: bt.external_fit(predict, trial, covariates=COLUMNS)
    yield "transport", lambda: bt.transport(fit, bt.Target.from_rows(table))
    table["risk"] = 1 / (1 + np.exp(0.4 - 0.5 * (table["age"] - 55) / 11))
    roles = {"outcome": "y", "prediction": "risk", "by": ["region", "age"], "seed": 1}
    later = participants(200 * times).assign(year=lambda f: 2020 + f.index % 4)
    roles |= {"pilot": later, "period": "year"}
    risk = yield "prediction_risk", lambda: bt.prediction_risk(rows, table, **roles)
    yield from plotted((bt.plot_calibration, risk), (bt.plot_drift, risk))


@analysis
def sampled_elsewhere(times, folder):
    """The other libraries' own sampling is not timed."""
    import bambi
    import pymc

    warnings.filterwarnings("ignore", category=FutureWarning, module="bambi")
    rows, target = participants(1_000 * times), bt.Target.from_rows(people(2_000 * times, older=4))
    options = {"draws": 250, "tune": 150, "chains": 2, "progressbar": False, "random_seed": 1}
    theirs = bambi.Model("score ~ arm * (scale(age) + smokes)", rows)
    idata = theirs.fit(**options)
    fit = yield "from_bambi", lambda: bt.from_bambi(theirs, idata, treatment="arm")
    yield "transport", lambda: bt.transport(fit, target)
    trial = bt.Trial(rows, outcome="score", **ROLES)
    model = bt.Model(trial, modifiers=["age", "smokes"], flexible=False)
    joint = yield "to_pymc", lambda: bt.to_pymc(model, target)
    idata = pymc.sample(model=joint, **options)
    yield "from_pymc", lambda: bt.from_pymc(joint, idata)


@analysis
def commands(times, folder):
    participants(1_000 * times).to_csv(folder / "trial.csv", index=False)
    people(2_000 * times, older=4).to_csv(folder / "target.csv", index=False)
    (folder / "analysis.toml").write_text(
        '[trial]\ndata = "trial.csv"\noutcome = "y"\ntreatment = "arm"\n'
        f"[model]\nmodifiers = {COLUMNS}\n[fit]\ndraws = 250\n"
        '[target]\ndata = "target.csv"\n'
    )
    commands = {
        "init": f"trial.csv target.csv --out new_{times}.toml",
        "check": "analysis.toml",
        "run": "analysis.toml --out out",
        "transport": "out/fit.nc target.csv --out again",
        "report": "out/result.nc --out report.html",
        "sensitivity": "analysis.toml",
        "demo": "--out demo",
    }
    for command, arguments in commands.items():
        line = [sys.executable, "-m", "bayestransport", command, *arguments.split()]
        yield command, partial(subprocess.run, line, check=True, capture_output=True, cwd=folder)


def clock():
    return sum(sum(getrusage(who)[:2]) for who in (RUSAGE_SELF, RUSAGE_CHILDREN))


def timings(steps):
    """Each step's seconds."""
    found, answer = {}, None
    while True:
        try:
            name, job = steps.send(answer)
        except StopIteration:
            return found
        start, answer = clock(), job()
        found[name] = clock() - start


def main(wanted):
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    with tempfile.TemporaryDirectory() as folder:  # so that no step pays for the imports
        bt.write_report(bt.example_result(), Path(folder, "report.html"), sensitivity=False)
    print("| Analysis | Step | Usual | Ten times |\n|---|---|--:|--:|")
    for name in wanted or ANALYSES:
        with tempfile.TemporaryDirectory() as folder:
            usual, large = (timings(ANALYSES[name](times, Path(folder))) for times in (1, 10))
        for step, seconds in usual.items():
            print(f"| {name} | `{step}` | {seconds:.2f} | {large[step]:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
