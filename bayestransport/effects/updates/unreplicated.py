"""Delta for a network in which no comparison is replicated and no loop is closed."""

import numpy as np

from bayestransport.effects.updates.delta import ASSUMED, Component
from bayestransport.regression.description import Description
from bayestransport.regression.network import assumed_study_sd
from bayestransport.regression.priors.stated import Prior
from bayestransport.regression.structure.blocks import exchangeable_coding


def between_studies(description: Description, study: int | None, sites: int) -> list[Component]:
    """How the target's effects differ from those that the studies' chain of comparisons gives.

    Each study departs from the average by the assumed SD, and so does the target, which is `study`
    or else new. A chain adds up the departures of its studies, so an indirect effect gets more.
    """
    if (sd := assumed_study_sd(description)) is None:
        return []
    present = description.study_arms > 0
    arms = present.shape[1]
    if study is not None and present[study].all():
        return []
    # Each study's arms less its first: as many contrasts as there are effects.
    unit, first = np.eye(arms), present.argmax(axis=1)
    home, arm = np.nonzero(present & (np.arange(arms) != first[:, None]))
    contrasts = unit[arm] - unit[first[home]]
    chain = np.linalg.pinv(contrasts)
    departures = [-chain @ (contrasts * (home == k)[:, None]) for k in np.unique(home)]
    if study in home:
        departures[np.unique(home).tolist().index(study)] += unit
    else:
        departures.append(unit / np.sqrt(sites))
    loading = np.hstack([part @ exchangeable_coding(arms) for part in departures])
    loading -= loading[0 if study is None else first[study]]
    directions, sizes, _ = np.linalg.svd(loading, full_matrices=False)
    loading = (directions * sizes)[:, sizes > 1e-9].round(12)
    score = Prior("Normal", sigma=1)
    return [
        Component("effect between studies", ASSUMED, "effect", "link", score, loading, times=sd)
    ]
