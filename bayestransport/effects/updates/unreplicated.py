"""Delta for a network in which no comparison is replicated and no loop is closed."""

from dataclasses import replace

import numpy as np

from bayestransport.effects.updates.delta import ASSUMED, Component, assumed_effect
from bayestransport.regression.description import Description
from bayestransport.regression.network import assumed_study_sd, chain_loading, is_chain
from bayestransport.regression.priors.stated import Prior


def between_studies(description: Description, study: int | None, sites: int) -> list[Component]:
    """How the target's effects differ from those that the studies' chain of comparisons gives.

    Under a stated SD, each study departs from the average by it, and so does the target. Otherwise
    a new target has the default delta already, and `study` gets it for the other studies' arms.
    """
    if not is_chain(description):
        return []
    present = description.study_arms > 0
    if study is not None and present[study].all():
        return []
    if (sd := assumed_study_sd(description)) is not None:
        loading = chain_loading(present, study, 1 / np.sqrt(sites))
        name, score = "effect between studies", Prior("Normal", sigma=1)
        return [Component(name, ASSUMED, "effect", "link", score, loading, times=sd)]
    if study is None:
        return []
    loadings = chain_loading(present, study, 0), 1.0 - present[study, :, None]
    return [
        replace(part, name=f"{part.name}, from other studies", loading=loading)
        for part, loading in zip(assumed_effect(description), loadings, strict=True)
    ]
