"""What the studies' arms can and cannot say of the spread between studies."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.priors.stated import Prior
from bayestransport.regression.structure.predictor import Block, Predictor

if TYPE_CHECKING:
    from bayestransport.regression.description import Description


def is_replicated(sizes: Floats) -> bool:
    """Whether a comparison is made twice or a loop is closed, given people by study and arm.

    Otherwise a connected network has just one estimate of each effect, and no spread to see.
    """
    comparisons = np.maximum(np.count_nonzero(sizes, axis=1) - 1, 0).sum()
    return bool(comparisons > sizes.shape[1] - 1)


def arm_effects(predictor: Predictor, coefficients: Floats) -> Floats:
    """Each arm's effect against the control at the average study and covariates, by draw."""
    block = next(predictor.of_kind("treatment_effect"))
    own = coefficients[:, predictor.spans[block.name]]
    return np.asarray(own @ (block.coding - block.coding[0]).T)


def in_own_axes(block: Block, sizes: Floats) -> Block:
    """Study effects turned so that a study's arms meet only as many coefficients as it has arms.

    The others then have their prior alone, and cost a fit almost nothing.
    """
    if block.kind != "study_effect" or (sizes > 0).all():
        return block
    codings = np.empty((len(sizes), *block.coding.shape))
    for coding, own in zip(codings, sizes > 0, strict=True):
        coding[:] = block.coding @ np.linalg.qr(block.coding[own].T, mode="complete").Q
        coding[own] = np.tril(coding[own])
    return replace(block, by_label=codings)


def assumed_study_sd(description: "Description") -> Prior | float | None:
    """The SD of the effect over studies, if there are several and none of them informs it."""
    sizes, priors = description.study_arms, description.arguments["priors"]
    if sizes is None or min(sizes.shape) < 2 or is_replicated(sizes):
        return None
    stated: Prior | float | None = priors.terms.get("study_sd", priors.study_sd)
    if stated is None:
        return Prior("HalfNormal", sigma=description.yardstick.width("study_sd"))
    return stated or None
