"""Draws of arm means and of effects, as labelled arrays."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.collector import importing
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.estimand import Estimand
from bayestransport.regression.posterior.variables import coordinate
from bayestransport.tables.labels import Label

if TYPE_CHECKING:
    import xarray as xr

# The labels on each axis between the draws and the arms.
type Dims = Mapping[str, Sequence[Label]]
# The scale, the arm and its comparator.
type Asked = tuple[str, Label | None, Label | None]


def labelled_means(
    estimand: Estimand, means: Floats, population: str, uncertainty: str, dims: Dims | None = None
) -> "xr.DataArray":
    if not estimand.knows_means_in(population):
        raise BayesTransportError(
            "Published effects say nothing of the arms' own means. Give transport the "
            "target's baseline=, or use PublishedArms."
        )
    found = _labelled(estimand, means.copy(), estimand.arms, population, uncertainty, dims or {})
    return found.rename("mean_outcome")


def effects_in_trial(estimand: Estimand, asked: Asked) -> Floats:
    """Draws by contrasts, each in the studies that had both its arms, and blank if none did."""
    direct = [estimand.head_to_head(of) for of in estimand.estimates(*asked).values()]
    blank = np.full(len(estimand.in_own_studies), np.nan)
    return np.column_stack([blank if own is None else own for own in direct])


def labelled_effects(
    estimand: Estimand,
    means: Floats,
    asked: Asked,
    population: str,
    uncertainty: str,
    dims: Dims,
) -> "xr.DataArray":
    """A lone contrast has no `arm` dimension."""
    scale, arm, versus = asked
    effects = estimand.contrast(means, scale, arm, versus)
    if population == "trial" and not dims:
        effects = effects_in_trial(estimand, asked)
        if estimand.is_network and np.isnan(effects).all():
            raise BayesTransportError(
                "No study compared those arms, so they have no effect in a trial. For one study's "
                "participants, transport to Target.from_study(fit, study)."
            )
    arms = [estimand.arms[position] for position in estimand.compared(arm, versus)[0]]
    found = _labelled(estimand, effects, arms, population, uncertainty, dims)
    return (found.isel(arm=0, drop=True) if len(arms) == 1 else found).rename(
        Scale.named(scale).name
    )


def _labelled(
    estimand: Estimand,
    values: Floats,
    arms: Sequence[Label],
    population: str,
    uncertainty: str,
    dims: Dims,
) -> "xr.DataArray":
    with importing():
        import xarray as xr

    from bayestransport.regression.posterior.datatree import SAMPLE_DIMS, sample_coords

    if taken := [name for name in dims if name in (*SAMPLE_DIMS, "arm")]:
        raise BayesTransportError(
            f"The draws already have a dimension {listing(taken)}. Rename that column."
        )
    attrs = {
        "population": estimand.name_of(population),
        "uncertainty": "statistical" if population == "trial" else uncertainty,
        "quantity": estimand.label,
    }
    draws, axes = estimand.fit.draws, {**dims, "arm": arms}
    coords = sample_coords(draws) | {name: coordinate(own) for name, own in axes.items()}
    return xr.DataArray(draws.by_chain(values), coords, (*SAMPLE_DIMS, *axes), attrs=attrs)
