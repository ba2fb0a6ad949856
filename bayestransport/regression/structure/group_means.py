"""Columns that hold a value for each study, cluster or cell."""

from dataclasses import dataclass

import numpy as np

from bayestransport.core.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """Centred means by group, around whose regression a pooled block is shrunk.

    Attributes
    ----------
    kind, source
        Those of the pooled block.
    means
        Groups by columns.
    root
        Rows whose cross-products are the columns' mean products over groups. They line up in all
        the columns for one pooled block, and say how far its members vary with them.
    term
        A term that multiplies the columns, if any.
    """

    kind: str
    source: str
    means: Floats
    root: Floats | None = None
    term: str = ""

    def columns(self, group: Integers | int, times: Floats) -> Floats:
        """For rows in these groups, where -1 is a new one. `times` holds the term's columns."""
        own = np.atleast_2d(self.means[group] * (np.asarray(group) >= 0)[..., None])
        return (times[:, :, None] * own[:, None]).reshape(len(times), times.shape[1] * own.shape[1])
