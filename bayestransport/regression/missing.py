"""What a fit keeps about its trials' missing data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.evidence.reference import Reference
from bayestransport.populations.imputation.filler import Filler
from bayestransport.populations.support.informants import Informants

_LACKS = "<no outcome>"


@dataclass(frozen=True, eq=False)
class MissingData:
    """Who lacked what.

    Attributes
    ----------
    flow
        The trials' people by arm, at each step from randomization to analysis.
    unobserved
        The people with no recorded outcome by pattern and arm, if the model kept any.
    imputations
        How many the draws are spread over, or 0.
    """

    flow: dict[str, Floats]
    unobserved: Floats | None
    imputations: int

    def observed(self, everyone: Informants) -> Informants:
        """Only people with an outcome can support a target."""
        if self.unobserved is None:
            return everyone
        reference = everyone.reference
        counts = np.maximum(reference.counts - self.unobserved, 0)
        share = counts.sum(axis=1) / reference.counts.sum(axis=1)
        kept = np.flatnonzero(share > 1e-9)
        sampled = reference.people * counts / np.maximum(reference.counts, 1e-300)
        reference = replace(
            reference,
            patterns=reference.patterns.iloc[kept].reset_index(drop=True),
            counts=counts[kept],
            sampled=None if reference.sampled is None else sampled[kept],
            published=None if reference.published is None else reference.published[kept],
        )
        by_study = everyone.study_counts
        if by_study is not None:
            by_study = by_study.multiply(share).tocsr()[:, kept]
        return replace(everyone, reference=reference, study_counts=by_study)

    def chance(self, reference: Reference) -> Callable[[pd.DataFrame], Floats]:
        """From points to each one's chance of having no outcome in each arm, as arms by points."""
        assert self.unobserved is not None
        patterns = reference.patterns
        rows = pd.concat([patterns.assign(**{_LACKS: flag}) for flag in (0.0, 1.0)])
        models = []
        for everyone, lacking in zip(reference.counts.T, self.unobserved.T, strict=True):
            people = np.r_[everyone - lacking, lacking]
            own = Filler(rows, people, people, columns=[_LACKS], given=reference.columns, seed=0)
            models.append(own)
        return lambda points: np.array([model.means(points) for model in models])
