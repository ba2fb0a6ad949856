"""How far a stored fit's synthetic people move a transport, on real trials.

    python benchmarks/stored_fits.py FOLDER [--sites 4]

FOLDER is as for held_out.py. Each of the largest sites is a target for all the rest, with the
unsaved fit and with the loaded one. The table gives the largest difference over those sites.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from held_out import ist, jtpa, star_without_classes

import bayestransport as bt


def targets(rows, columns):
    """The same people in full, without their last column, and as summaries."""
    summaries = {
        name: own.mean() if own.nunique() <= 2 else {"mean": own.mean(), "sd": own.std()}
        for name, own in rows[columns].items()
    }
    yield "full", bt.Target.from_rows(rows[columns])
    yield "fill-in", bt.Target.from_rows(rows[columns[:-1]])
    yield "summaries", bt.Target.from_summaries(summaries, n=len(rows))


def differences(real, stored):
    plain, other = (result.effect(uncertainty="statistical") for result in (real, stored))
    return {
        "effect, in SDs": float((other.mean() - plain.mean()) / plain.std()),
        "total SD, %": 100 * float(stored.effect().std() / real.effect().std() - 1),
        "unsupported, points": 100
        * (stored.support.unsupported_share - real.support.unsupported_share),
        "overlap": stored.support.overlap - real.support.overlap,
        "effective size, %": 100 * (stored.support.ess / real.support.ess - 1),
    }


def compare(experiment, site, path):
    rows, (*given, last) = experiment.rows, experiment.columns
    edges = "; ".join(f"S -> {name} -> y; {name} -> {last}" for name in given)
    trial = bt.Trial(rows[rows.site != site], outcome="y", treatment="arm")
    model = bt.Model(trial, diagram=f"{edges}; {last} -> y; arm -> y", modifiers=[*given, last])
    fit = bt.fit(model, seed=1, draws=250, progress=False)
    fit.save(path)
    for kind, target in targets(rows[rows.site == site], experiment.columns):
        both = (
            bt.transport(own, target, unsupported="extrapolate") for own in (fit, bt.load(path))
        )
        yield {"target": kind} | differences(*both)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sites", type=int, default=4)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    with tempfile.TemporaryDirectory() as scratch:
        for name, read in {"JTPA": jtpa, "STAR": star_without_classes, "IST": ist}.items():
            experiment = read(arguments.folder)
            sites = experiment.rows.site.value_counts().index[: arguments.sites]
            found = [row for s in sites for row in compare(experiment, s, Path(scratch, "fit.nc"))]
            table = pd.DataFrame(found).set_index("target").abs().groupby("target").max()
            print(name, table.round(3).to_string(), sep="\n", flush=True)
