"""A trial's sampling weights, scaled so that only their ratios matter."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayestransport.core.arrays import Integers
from bayestransport.core.errors import BayesTransportError
from bayestransport.evidence.participants import Participants


def require_unclustered(roles: Mapping[str, str]) -> None:
    for other in ("cluster", "person"):
        if "weights" in roles and other in roles:
            raise BayesTransportError(
                f"weights= cannot be used with {other}=: that needs each {other}'s own chance of "
                "being sampled apart from its rows', and one column gives only their product. "
                "Leave out weights= and put the columns that they depend on in the model, or name "
                "sites that hold every arm in study=."
            )


def weighted(people: Participants, group: Integers | None = None) -> Participants:
    """The rows with each `count` weighted, so that a group's add up to its effective size (Kish).

    `people` are as a trial read them, or as this returned them if there are groups.
    """
    if "weights" not in people.extra:
        return people
    sampled = people.count if group is None else people.sampled
    group = np.zeros_like(people.arm) if group is None else group
    weight = people.weight / people.weight.max()
    total, squares = (np.bincount(group, sampled * weight**power)[group] for power in (1, 2))
    weight = weight * total / squares
    return replace(people, count=sampled * weight, extra=people.extra | {"weights": weight})
