"""A made-up trial whose true effects are known, for the examples in the reference."""

from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.errors import require_choice
from bayestransport.effects.quantities.survival import SurvivalAt
from bayestransport.effects.result import Result
from bayestransport.effects.transport import transport
from bayestransport.evidence.trial import Trial
from bayestransport.populations.target import Target
from bayestransport.regression.fitting import Fit, fit
from bayestransport.regression.model import Model

# Preparation, arm, pupils and mean score.
_CELLS = [("less", 0, 60, 50), ("less", 1, 60, 62), ("more", 0, 240, 62), ("more", 1, 240, 64)]
_OUTCOMES: dict[str, dict[str, Any]] = {
    "score": {},
    "passed": {},
    "grade": {"levels": ["C", "B", "A"]},
    "months": {"event": "left"},
}


def example_result(outcome: str = "score") -> Result:
    """A made-up trial of tutoring, fitted and transported, on which to try things out.

    Of its 600 pupils 20% have `prep` "less" and the rest "more". In the target, named "Ridge", 70%
    have "less". Being `tutored` adds 12 points for them and 2 for the others, so the true effect
    on the score is 4 in the trial and 9 in Ridge.

    Parameters
    ----------
    outcome
        "score"; "passed", which is 0 or 1; "grade", with the levels C, B and A; or "months" until
        leaving school, followed up for 24, of which `SurvivalAt(12)` is transported.

    Returns
    -------
    Result
        Its `fit`, `fit.model` and `target` serve for other analyses.

    Examples
    --------
    >>> import bayestransport as bt
    >>> result = bt.example_result()
    >>> round(float(result.effect(population="trial").mean()))
    4
    >>> round(float(result.effect(uncertainty="statistical").mean()))
    9
    """
    require_choice("outcome", outcome, tuple(_OUTCOMES))
    pupils = pd.DataFrame({"prep": ["less", "more"], "n": [700, 300]})
    ridge = Target.from_counts(pupils, count="n", name="Ridge")
    quantity = SurvivalAt(12) if outcome == "months" else None
    return transport(_fitted(outcome), ridge, quantity=quantity)


@cache
def _fitted(outcome: str) -> Fit:
    rows = pd.concat([_pupils(*cell) for cell in _CELLS], ignore_index=True)
    trial = Trial(rows, outcome=outcome, treatment="tutored", better="higher", **_OUTCOMES[outcome])
    return fit(Model(trial, modifiers="prep", flexible=False), seed=1, draws=250)


def _pupils(prep: str, tutored: int, size: int, mean: float) -> pd.DataFrame:
    # Even quantiles in place of random draws, so that each cell's mean is the true one.
    ranks = (np.arange(size) + 0.5) / size
    score = np.array([NormalDist(mean, 6).inv_cdf(rank) for rank in ranks])
    months = -np.log1p(-ranks) * (mean - 40)
    return pd.DataFrame(
        {
            "prep": prep,
            "tutored": tutored,
            "score": score,
            "passed": (score >= 57).astype(int),
            "grade": np.select([score >= 63, score >= 57], ["A", "B"], "C"),
            "months": np.minimum(months, 24),
            "left": (months < 24).astype(int),
        }
    )
