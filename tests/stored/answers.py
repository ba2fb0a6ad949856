"""What a stored file answers through the public API: python -m tests.stored.answers FOLDER

Run it once, with the release that wrote the folder's files. Later releases are held to its numbers.
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import bayestransport as bt

SCALES = ("difference", "ratio", "log_odds_ratio", "hazard_ratio")
POPULATIONS = ("target", "supported", "trial")
INTERVALS = ("statistical", "total")
FIGURES = ["mean", "median", "sd", "lower", "upper", "share"]


def new_target():
    """Forty people who have every column that a stored model uses."""
    index = np.arange(40)
    people = pd.DataFrame(
        {
            "prep": np.where(index % 3, "less", "more"),
            "x": np.sin(index) + 0.25,
            "group": np.array(list("abc"))[index % 3],
            "flag": index % 2,
            "age": 55.0 + index % 13,
            "sex": np.where(index % 4, "female", "male"),
        }
    )
    return bt.Target.from_rows(people)


def questions_for_a_result(result):
    for population, interval in product(POPULATIONS, INTERVALS):
        where = {"population": population, "uncertainty": interval}
        yield f"mean/{population}/{interval}", lambda w=where: result.mean_outcome(**w)
        for scale in SCALES:
            name = f"{scale}/{population}/{interval}"
            yield name, lambda s=scale, w=where: result.effect(s, **w)
    yield "summary", lambda: result.summary()[FIGURES]
    yield "uncertainty", lambda: result.uncertainty()[["variance", "share", "sd", "shift"]]
    support = result.support
    yield "support", lambda: [support.unsupported_share, support.overlap, support.ess]
    yield "balance", lambda: support.balance[["trial", "target", "standardized_difference"]]
    yield "scores", lambda: support.scores
    yield "unsupported", lambda: support.unsupported.astype(str)
    yield "dropped", lambda: list(result.dropped.values())
    yield "name", lambda: result.name
    if result.pilot_check is not None:
        yield "pilot_check", lambda: result.pilot_check.select_dtypes("number")
    # These are computed again from the stored points, shares and scores.
    yield "tipping_point", lambda: bt.tipping_point(result, threshold=0.1).curve
    for column in support.balance["column"].unique():
        yield f"effect_by/{column}", lambda c=column: bt.effect_by(result, c)[["mean", "sd"]]


def questions_for_a_fit(fit, quantity):
    def carried(**options):
        options = {"unsupported": "extrapolate", "quantity": quantity, "seed": 3} | options
        return bt.transport(fit, new_target(), **options)

    shift = bt.Unmeasured("shift", 0.2, on="baseline")
    yield "transport", lambda: carried(unmeasured=None).mean_outcome()
    yield "transport/trial", lambda: carried(unmeasured=None).mean_outcome(population="trial")
    if (
        "study_effect" not in fit.idata.posterior
    ):  # the studies' spread is a default, and may change
        yield "transport/stated", lambda: carried(unmeasured=shift).mean_outcome()
    yield "seed", lambda: fit.seed


def answers(subject):
    """Each answer as an array, by name. A question that is refused has none."""
    questions = [("warnings", lambda: list(subject.warnings))]
    for name, values in subject.idata.posterior.data_vars.items():
        questions.append((f"posterior/{name}", lambda v=values: v))
    if isinstance(subject, bt.Result):
        questions += questions_for_a_result(subject)
        subject = subject.fit
    is_survival = "hazard_shape" in subject.idata.posterior
    questions += questions_for_a_fit(subject, bt.SurvivalAt(1) if is_survival else None)
    found = {}
    for name, ask in questions:
        try:
            values = np.asarray(ask())
        except bt.BayesTransportError:
            continue
        found[name] = values.astype(str) if values.dtype == object else values
    return found


def pin(folder):
    for path in sorted(folder.glob("*.nc")):
        np.savez_compressed(path.with_suffix(".npz"), **answers(bt.load(path)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", bt.BayesTransportWarning)
    pin(Path(sys.argv[1]))
