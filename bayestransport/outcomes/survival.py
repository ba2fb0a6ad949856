"""A right-censored time to an event. Given a piecewise constant hazard, its kernel is Poisson's."""

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.outcomes.poisson import Poisson


class Survival(Poisson):
    name = "survival"
    aliases = ("time_to_event", "piecewise_exponential")
    requirement = "a time, 0 or more"
    discrete = False
    takes_exposure = False

    def valid(self, y: Floats) -> NDArray[np.bool_]:
        return y >= 0


FAMILY = Survival()
