"""A result as a DataTree, for ArviZ and for stored files."""

from typing import TYPE_CHECKING

import xarray as xr

from bayestransport.regression.posterior.datatree import SAMPLE_DIMS, fit_tree

if TYPE_CHECKING:
    from bayestransport.effects.result import Result

_KEYS = {"trial": "trial_{}", "statistical": "target_{}_statistical", "total": "target_{}"}


def result_tree(result: "Result", *, with_people: bool) -> xr.DataTree:
    """The posterior with arm means and differences added. `target_effect` includes delta."""
    scenario = result.scenarios["total"]
    draws = scenario.draws
    # A pilot moves the draws away from the trial's posterior, for which the per-person groups are.
    model = result.fit.model if with_people and not result.request.has_pilot else None
    tree = fit_tree(result.description, draws, model, result.fit.seed)
    added, scale = {}, result.natural_scale
    for key, name in _KEYS.items():
        means = draws.by_chain(result.means[key])
        has_means = result.description.only_scale is None or (result.knows_means and key != "trial")
        if has_means:
            added[name.format("mean")] = ((*SAMPLE_DIMS, "arm"), means)
        if len(result.description.arms) > 1 and (has_means or result.is_published_scale(scale)):
            added[name.format("effect")] = (
                (*SAMPLE_DIMS, "contrast"),
                result.contrast(means, scale),
            )
    posterior = tree["posterior"].to_dataset().assign(added)
    if scenario.shifts:
        values = [
            xr.DataArray(
                draws.by_chain(s.values + (s.component.scale == "factor")),
                dims=(*SAMPLE_DIMS, "arm"),
            )
            for s in scenario.shifts
        ]
        names = [shift.component.name for shift in scenario.shifts]
        posterior["delta"] = (
            xr.concat(values, "component")
            .assign_coords(component=names)
            .transpose(*SAMPLE_DIMS, "arm", ...)
        )
    tree["posterior"] = posterior.assign_attrs(
        population=result.name, quantity=result.label, scale=scale
    )
    return tree
