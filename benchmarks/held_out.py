"""Predict real sites from other sites, with every default.

    python benchmarks/held_out.py FOLDER [--pairs 100] [--only REGEX] [--keep FILE]

FOLDER holds jtpa_women/jtpa_women.csv, star/kindergarten.csv and ist/ist.csv. Each site is
predicted from all the rest, and a seeded sample of ordered pairs predicts one site from one other.
The held-out site gives its covariates only. Its observed figures and their errors are computed
here, not by the package.
"""

import argparse
import re
import sys
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import bayestransport as bt


@dataclass(frozen=True)
class Experiment:
    """Complete rows with `site`, `arm`, `y` and perhaps `cluster`. The rest are modifiers."""

    rows: pd.DataFrame
    family: str
    least: int

    @property
    def columns(self):
        return [name for name in self.rows if name not in ("site", "arm", "y", "cluster")]

    @property
    def sites(self):
        """Those with `least` people in each arm. Smaller ones serve only among the rest."""
        sizes = pd.crosstab(self.rows.site, self.rows.arm).min(axis=1)
        return list(sizes.index[sizes >= self.least])

    @cached_property
    def cluster_variance(self):
        """Between the clusters of one site and arm, by one-way analysis of variance."""
        rows = self.rows
        own, cell = (rows.groupby(by).y for by in ("cluster", ["site", "arm"]))
        within = ((rows.y - own.transform("mean")) ** 2).sum() / (len(rows) - own.ngroups)
        between = ((own.transform("mean") - cell.transform("mean")) ** 2).sum()
        size = len(rows) - (own.transform("size") / cell.transform("size")).sum()
        return (between - (own.ngroups - cell.ngroups) * within) / size


def jtpa(folder):
    rows = pd.read_csv(folder / "jtpa_women/jtpa_women.csv").rename(columns={"T": "arm", "Y": "y"})
    return Experiment(rows, "gaussian", 10)


def star(folder):
    """Pupils share a teacher with their class, so classes are clusters."""
    raw = pd.read_csv(folder / "star/kindergarten.csv")
    raw = raw.dropna(subset=["small", "score_k", "gender", "race", "gkfreelunch", "birthyear"])
    columns = {
        "site": raw.gkschid,
        "cluster": raw.gktchid,
        "arm": raw.small,
        "y": raw.score_k,
        "girl": raw.gender == "FEMALE",
        "white": raw.race == "WHITE",
        "free_lunch": raw.gkfreelunch == "FREE LUNCH",
        "born": raw.birthyear - 1980 + raw.birthmonth / 12,
    }
    return Experiment(pd.DataFrame(columns).dropna().astype(float), "gaussian", 10)


def star_without_classes(folder):
    """As STAR is often analysed. A teacher's effect then counts as the school's."""
    experiment = star(folder)
    return replace(experiment, rows=experiment.rows.drop(columns="cluster"))


def ist(folder):
    raw = pd.read_csv(folder / "ist/ist.csv").dropna(subset="dead_or_dependent_6m")
    columns = {
        "arm": raw.aspirin,
        "y": raw.dead_or_dependent_6m,
        "age": raw.AGE,
        "male": raw.SEX == "M",
        "alert": raw.RCONSC == "F",
        "total_anterior": raw.STYPE == "TACS",
    }
    return Experiment(pd.DataFrame(columns).astype(float).assign(site=raw.COUNTRY), "binomial", 40)


def regress(x, y, family):
    """Least squares, or logistic regression with just enough ridge to survive separation."""
    if family == "gaussian":
        return np.linalg.lstsq(x, y)[0]
    slopes = np.zeros(x.shape[1])
    for _ in range(25):
        p = expit(x @ slopes)
        information = (x.T * p * (1 - p)) @ x + 0.01 * np.eye(len(slopes))
        slopes += np.linalg.solve(information, x.T @ (y - p) - 0.01 * slopes)
    return slopes


def g_computation(experiment, source, target):
    """A regression in each arm, averaged over the target: the effect and the control mean."""
    centre, spread = source[experiment.columns].mean(), source[experiment.columns].std()

    def design(rows):
        scaled = (rows[experiment.columns] - centre) / spread.replace(0, np.inf)
        return np.column_stack([np.ones(len(rows)), scaled])

    means = []
    for _, arm in source.groupby("arm"):
        eta = design(target) @ regress(design(arm), arm.y.to_numpy(), experiment.family)
        means.append((eta if experiment.family == "gaussian" else expit(eta)).mean())
    return np.array([means[1] - means[0], means[0]])


def observe(experiment, rows):
    """The effect and the control mean, and their standard errors."""
    arms = rows.groupby("arm").y
    mean, se = arms.mean().to_numpy(), arms.sem().to_numpy()
    if "cluster" in rows:
        shares = pd.crosstab(rows.cluster, rows.arm, normalize="columns").to_numpy()
        se = np.sqrt(se**2 + experiment.cluster_variance * (shares**2).sum(axis=0))
    return np.array([mean[1] - mean[0], mean[0]]), np.array([np.hypot(*se), se[0]])


def predict(experiment, source, target):
    """A row for each method, for the effect and for the control mean."""
    roles = {"study": "site"} if source.site.nunique() > 1 else {}
    roles |= {"cluster": "cluster"} if "cluster" in source else {}
    trial = bt.Trial(source, outcome="y", treatment="arm", family=experiment.family, **roles)
    varying = [name for name in experiment.columns if source[name].nunique() > 1]
    fit = bt.fit(bt.Model(trial, modifiers=varying), seed=1, draws=250, progress=False)
    people = bt.Target.from_rows(target[experiment.columns])
    try:
        result, refused = bt.transport(fit, people), False
    except bt.BayesTransportError:
        result, refused = bt.transport(fit, people, unsupported="extrapolate"), True
    (seen, se), (plain, plain_se) = observe(experiment, target), observe(experiment, source)
    normal = np.random.default_rng(1).normal(size=4000)
    draws = {"untransported": plain[:, None] + plain_se[:, None] * normal}
    for kind in ("statistical", "total"):
        control = result.mean_outcome(uncertainty=kind).isel(arm=0)
        draws[kind] = [np.ravel(result.effect(uncertainty=kind)), np.ravel(control)]
    regression, facts = g_computation(experiment, source, target), {"refused": refused}
    for i, what in enumerate(("effect", "control mean")):
        common = facts | {"what": what, "se": se[i], "nuts": fit.engine == "nuts"}
        yield common | {"method": "g-computation", "error": regression[i] - seen[i]}
        for method, values in draws.items():
            yield common | {"method": method} | judge(values[i], seen[i], se[i])


def judge(draws, seen, se):
    """Covered: within the central 95% of the prediction plus the site's own sampling error."""
    lower, upper = np.quantile(draws, [0.025, 0.975])
    covered = abs(ndtr((seen - draws) / se).mean() - 0.5) <= 0.475
    return {"covered": 100.0 * covered, "width": upper - lower, "error": draws.mean() - seen}


def splits(experiment, pairs):
    rows, sites = experiment.rows, experiment.sites
    for site in sites:
        yield "the rest", site, rows[rows.site != site]
    every = list(permutations(sites, 2))
    for i in np.random.default_rng(1).permutation(len(every))[:pairs]:
        source = rows[rows.site == every[i][0]]
        # With one class in each arm there is no effect to estimate, and Model refuses.
        if "cluster" not in source or source.cluster.nunique() > 2:
            yield "one site", every[i][1], source


def summarize(rows):
    groups = rows.assign(square=rows.error**2, noise=rows.se**2).groupby(
        ["what", "from", "data", "method"], sort=False
    )
    table = groups[["covered", "width"]].mean().assign(n=groups.size())
    table["RMSE"], table["site's own SE"] = groups.square.mean() ** 0.5, groups.noise.mean() ** 0.5
    return table.join(groups[["refused", "nuts"]].sum()).sort_index()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--only", default="", help="run the data sets that match")
    parser.add_argument("--keep", type=Path, help="a CSV file for every prediction")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    found = []
    for read in (jtpa, star, star_without_classes, ist):
        if not re.search(options.only, read.__name__):
            continue
        experiment = read(options.folder)
        for kind, site, source in splits(experiment, options.pairs):
            print(read.__name__, site, "from", kind, file=sys.stderr, flush=True)
            target = experiment.rows[experiment.rows.site == site]
            labels = {"data": read.__name__, "from": kind, "site": site}
            found += [labels | row for row in predict(experiment, source, target)]
    rows = pd.DataFrame(found)
    if options.keep:
        rows.to_csv(options.keep, index=False)
    table = summarize(rows)
    print(table.to_string(float_format="{:.4g}".format))
    means = table.covered.dropna().drop("star_without_classes", level="data", errors="ignore")
    print("\nMean coverage over data sets, with STAR's classes as clusters")
    print(means.groupby(["what", "from", "method"]).mean().round(1).to_string())


if __name__ == "__main__":
    main()
