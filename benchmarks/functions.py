"""CPU seconds of every analysis function, on a small analysis and on large ones.

Arguments: the names of functions, or none for all. Every fit has 1,000 draws.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import bayestransport as bt

# Family, trial rows, covariates, studies, arms, target rows.
SIZES = {
    "small": ("binomial", 1_000, 3, 3, 2, 500),
    "30 covariates, 200,000 in the target": ("binomial", 10_000, 30, 1, 2, 200_000),
    "79 studies, 7 arms": ("gaussian", 10_000, 3, 79, 7, 2_000),
    "restricted mean, 200,000 in the target": ("survival", 5_000, 5, 1, 2, 200_000),
}


def people(rng, size, covariates, shift):
    values = rng.normal(shift / np.sqrt(covariates), size=(size, covariates))
    return pd.DataFrame(values).add_prefix("x").assign(sex=rng.choice(["f", "m"], size))


def trial(rng, family, size, covariates, studies, arms):
    rows = people(rng, size, covariates, 0)
    site, arm = rng.integers(studies, size=size), rng.integers(arms, size=size)
    eta = 0.4 * rows["x0"] + (arm > 0) * (0.4 + 0.2 * rows["x1"]) + 0.2 * np.sin(site)
    time_to_event = rng.exponential(np.exp(-eta))
    y = {
        "gaussian": eta + rng.normal(3, size=size),
        "binomial": (rng.logistic(size=size) < eta).astype(int),
        "survival": np.minimum(time_to_event, 2),
    }[family]
    rows = rows.assign(y=y, arm=arm, site=site, event=time_to_event < 2)
    roles = {"study": "site" if studies > 1 else None, "control": 0, "better": "higher"}
    roles["event"] = "event" if family == "survival" else None
    return bt.Trial(rows, outcome="y", treatment="arm", family=family, **roles)


def jobs(family, rows, covariates, studies, arms, target_rows):
    rng = np.random.default_rng(1)
    table = people(rng, target_rows, covariates, 0.3)
    model = bt.Model(trial(rng, family, rows, covariates, studies, arms), modifiers=list(table))
    fit, target = bt.fit(model, seed=1, draws=250, progress=False), bt.Target.from_rows(table)
    quantity = bt.RestrictedMean(1.5) if family == "survival" else None
    pilot = trial(rng, family, 200, covariates, 1, arms)

    def carry(**options):
        return bt.transport(fit, target, quantity=quantity, unsupported="extrapolate", **options)

    result = carry()
    baseline = bt.Baseline(mean=result.arm_means()[:, 0].mean(), se=0.01)
    anchored = carry(baseline=baseline)
    found = {
        "transport": carry,
        "transport(baseline=)": lambda: carry(baseline=baseline),
        "transport(pilot=)": lambda: carry(pilot=pilot),
        "effect_by": lambda: bt.effect_by(result, ["sex", "x0"]),
        "compare": lambda: bt.compare({"one": result, "other": anchored}),
        "explain_shift": lambda: bt.explain_shift(result),
        "individual_effect": lambda: bt.individual_effect(result, table.iloc[0]),
        "weighting_check": lambda: bt.weighting_check(result),
        "tipping_point": lambda: bt.tipping_point(result, threshold=0, arm=1),
        "e_value": lambda: bt.e_value(result, arm=1),
        "baseline_scales": lambda: bt.baseline_scales(anchored),
        "prior_sensitivity": lambda: bt.prior_sensitivity(result, progress=False),
        "power_scaling": lambda: bt.power_scaling(result),
        "prior_predictive": lambda: bt.prior_predictive(model, target, quantity=quantity),
        "decide": lambda: bt.decide(result, cost=1, value=10),
        "value_of_information": lambda: bt.value_of_information(result, cost=1, value=10),
    }
    if studies > 1:
        found["leave_one_study_out, each"] = lambda: bt.leave_one_study_out(fit, studies=[0])
    if family == "survival":
        found["survival_curves"] = lambda: bt.survival_curves(result)
        found["median_survival"] = lambda: bt.median_survival(result)
    return found


def seconds(job):
    start = time.process_time()
    job()
    return f"{time.process_time() - start:.2f}"


def main(wanted):
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    columns = {}
    # The small analysis runs twice, so that its first run pays for the imports.
    for size in ("small", *SIZES):
        chosen = jobs(*SIZES[size]).items()
        columns[size] = {n: seconds(job) for n, job in chosen if not wanted or n in wanted}
    table = pd.DataFrame(columns).fillna("")
    print("| Function | " + " | ".join(table) + " |\n|---" + "|--:" * len(SIZES) + "|")
    for name, row in table.iterrows():
        print(f"| `{name}` | " + " | ".join(row) + " |")


if __name__ == "__main__":
    main(sys.argv[1:])
