"""The effect of an offer that another share of people take up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.effects.arm_means import Shift


@dataclass(frozen=True, eq=False)
class Uptake:
    """By draw, the `share` who take the treatment because it is offered."""

    share: Floats

    def means(
        self,
        means: Floats,
        compliers: Floats,
        rows: slice,
        shifts: Sequence[Shift],
        bounds: tuple[float, float],
    ) -> Floats:
        """Arm means (draws by groups by arms) at this uptake, from those at the trial's.

        `compliers` is each group's share of them. Delta on the uptake acts on the takers who are
        new. With fewer takers it acts on those who remain, by the part of the compliers who are
        gone, so that it vanishes both at the trial's uptake and at none.
        """
        share, control = self.share[rows, None], means[..., 0]
        with np.errstate(invalid="ignore", divide="ignore"):
            each = np.where(compliers != 0, (means[..., 1] - control) / compliers, 0.0)
            new = np.where(share >= compliers, share - compliers, share * (1 - share / compliers))
        new, theirs = np.minimum(new, share), each
        own = [shift for shift in shifts if shift.component.on == "uptake"]
        for shift in sorted(own, key=lambda shift: shift.component.scale != "factor"):
            value = shift.values[rows, 1:]
            theirs = theirs * (1 + value) if shift.component.scale == "factor" else theirs + value
        offered = control + (share - new) * each + new * theirs
        return np.stack([control, np.clip(offered, *bounds)], axis=-1)
