"""In a network, the trial's effect for a pair of arms is that in the studies that had both."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.effects.standardize import Scenario
from bayestransport.regression.description import Description

# The column in which a network's own points hold their study's design: its set of arms.
DESIGN = "<design>"
HEAD_TO_HEAD = "trial, head to head"


def designs(description: Description) -> tuple[Floats, Integers] | None:
    """The distinct sets of arms, and each study's. None if all the studies have every arm."""
    if description.study_arms is None or (present := description.study_arms > 0).all():
        return None
    sets, own = np.unique(present, axis=0, return_inverse=True)
    return sets.astype(float), own


def trial_names(description: Description) -> list[str]:
    """The keys of `trial_means`."""
    return ["trial"] if designs(description) is None else ["trial", HEAD_TO_HEAD]


def trial_means(trial: Scenario) -> dict[str, Floats]:
    """Arm means over all the participants and, in a network, as draws by arms by their partners.

    The second is each arm's mean over the studies that had its partner too, or NaN if none did.
    """
    points, found = trial.population.points, designs(trial.description)
    if found is None or DESIGN not in points:
        return {"trial": trial.standardize().means[0, :, 0]}
    sets = found[0]
    members = np.arange(len(sets))[:, None] == points[DESIGN].to_numpy()
    done = trial.standardize(None, members)
    totals = np.nan_to_num(done.means[0]) * done.shares[..., None]
    with np.errstate(invalid="ignore"):
        paired = ((totals * sets).mT @ sets) / ((done.shares[..., None] * sets).mT @ sets)
    return {"trial": totals.sum(axis=1), HEAD_TO_HEAD: paired}


def own_means(means: Mapping[str, Floats]) -> Floats:
    """Each arm's mean over the participants of the studies that had it."""
    paired = means.get(HEAD_TO_HEAD)
    return means["trial"] if paired is None else paired.diagonal(axis1=1, axis2=2)


def with_arms(
    description: Description, points: pd.DataFrame, arms: Sequence[int]
) -> NDArray[np.bool]:
    """Which of the trial's points lie in a study that had all these arms."""
    if (found := designs(description)) is None or DESIGN not in points:
        return np.ones(len(points), dtype=bool)
    if not (has_all := found[0][:, list(arms)].all(axis=1)).any():
        raise BayesTransportError(
            f"No study compared {listing(description.arms[arm] for arm in arms)}, so they have no "
            "participants in common. Name a pair with arm= and versus=, or transport to "
            "Target.from_study(fit, study)."
        )
    return np.asarray(has_all[points[DESIGN].to_numpy(dtype=np.int64)])


def compared_means(means: Mapping[str, Floats], arm: int, versus: int) -> Floats | None:
    """The trial's arm means for contrasting two arms, or None if no study had both."""
    if (paired := means.get(HEAD_TO_HEAD)) is None:
        return means["trial"]
    if np.isnan(paired[0, arm, versus]):
        return None
    own = means["trial"].copy()
    own[:, arm], own[:, versus] = paired[:, arm, versus], paired[:, versus, arm]
    return own
