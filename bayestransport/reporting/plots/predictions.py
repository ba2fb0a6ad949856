"""Pictures of a prediction model in a new population."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from bayestransport.analysis.prediction.performance import PredictionRisk
from bayestransport.core.errors import require_choice
from bayestransport.reporting.plots import canvas
from bayestransport.reporting.plots.canvas import Mark, Row

MEASURES = {"prediction": "mean prediction", "observed": "mean outcome", "loss": "loss"}
_PARTS = {"mix": "trial", "within groups": "observed"}


def plot_calibration(
    risk: PredictionRisk, *, probability: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Observed against predicted outcomes: in the source, at target's mix, and in any pilot.

    Parameters
    ----------
    risk
        From `prediction_risk`.
    probability
        That of the intervals.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> groups = {"band": ["low", "high"], "n": [700, 300], "p": [0.1, 0.4], "rate": [0.1, 0.4]}
    >>> mix = {"band": ["low", "high"], "share": [0.2, 0.8]}
    >>> risk = bt.prediction_risk(groups, mix, outcome="rate", prediction="p", by="band", seed=1)
    >>> ax = bt.plot_calibration(risk)
    """
    canvas.require(risk, PredictionRisk, "prediction_risk")
    table, ax = risk.calibration(probability=probability), canvas.axes(ax, 4.2)
    key: list[tuple[Artist, str]] = []
    for position, (population, own) in enumerate(table.groupby(level="population", sort=False)):
        colour, marker = canvas.SERIES[position % len(canvas.SERIES)], "soD^v"[position % 5]
        ax.vlines(own["predicted"], own["lower"], own["upper"], colour, linewidth=1)
        (points,) = ax.plot(own["predicted"], own["observed"], marker, color=colour, ms=5)
        key.append((points, {"target": "source, at target's mix"}.get(population, population)))
    ends = table["predicted"].min(), table["predicted"].max()
    line = ax.axline((ends[0], ends[0]), slope=1, color=canvas.GREY, lw=0.8, ls="--", zorder=1)
    ax.update_datalim([(end, end) for end in ends])
    ax.autoscale()
    key.append((line, "perfect calibration"))
    label = f"Mean outcome ({100 * probability:g}% intervals)"
    return canvas.finish(ax, "Mean prediction", label, key)


def plot_drift(
    risk: PredictionRisk,
    *,
    measure: str = "loss",
    probability: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The change from the source in each period, split into the mix and drift within groups.

    Parameters
    ----------
    risk
        From `prediction_risk`.
    measure
        "loss", "observed" or "prediction".
    probability
        That of the intervals.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> groups = {"band": ["low", "high"], "n": [700, 300], "p": [0.1, 0.4], "rate": [0.1, 0.4]}
    >>> later = groups | {"rate": [0.12, 0.5], "year": [2025, 2025]}
    >>> columns = {"outcome": "rate", "prediction": "p", "by": "band", "period": "year"}
    >>> ax = bt.plot_drift(bt.prediction_risk(groups, groups, pilot=later, seed=1, **columns))
    """
    table = canvas.require(risk, PredictionRisk, "prediction_risk").split(probability=probability)
    require_choice("measure", measure, table.index.unique("measure"))
    rows: list[Row] = []
    for period, own in table.xs(measure, level="measure").groupby(level="period", sort=False):
        parts = enumerate(own.droplevel("period").iterrows())
        marks = [Mark.of(_PARTS.get(p, "total"), row, 0.24 * (k - 1)) for k, (p, row) in parts]
        rows.append((str(period), marks))
    within = "Within groups" if risk.pilot_groups else "Within groups (assumed)"
    names = {"trial": "Mix", "observed": within, "total": "Both"}
    label = f"Change in {MEASURES[measure]} from the source ({100 * probability:g}% intervals)"
    return canvas.forest(ax, rows, canvas.Ruler(label, 0.0), names, pitch=0.6)
