"""What the plots share: colours, axes, and rows of intervals."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullLocator,
    StrMethodFormatter,
)
from matplotlib.transforms import ScaledTranslation

from bayestransport.core.errors import BayesTransportError
from bayestransport.core.formatting import Numerals, exact
from bayestransport.core.notes import code_of
from bayestransport.effects.output.annotated import headline

# Okabe and Ito's colours. Shape, weight or dashes also tell any two things apart.
INK, GREY, FAINT = "#222222", "#6B7280", "#E5E7EB"
BLUE, SKY, ORANGE = "#0072B2", "#8CCBEE", "#D55E00"
SERIES = (GREY, BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", INK)
WIDTH, FONT = 5.9, 10.0
MOST_ROWS = 1000
_LABEL_POINTS = 165

# The colour and width of an interval, then its marker and whether that is filled.
_MARKS = {
    "trial": (GREY, 1.6, "s", True),
    "raw": (GREY, 0.8, "o", False),
    "statistical": (SKY, 8.0, "|", True),
    "total": (BLUE, 1.8, "o", True),
    "observed": (ORANGE, 1.0, "D", True),
    "missed": (ORANGE, 1.0, "D", False),
}
NESTED = {"statistical": "Statistical interval", "total": "Total interval"}


class Sheet(Figure):
    """A figure outside pyplot, which takes the size that its plot asks for."""


@dataclass(frozen=True)
class Mark:
    """An estimate and its interval, `drop` rows under the middle of its row."""

    kind: str
    centre: float
    lower: float = np.nan
    upper: float = np.nan
    drop: float = 0.0

    @classmethod
    def of(cls, kind: str, row: Any, drop: float = 0.0) -> "Mark":
        return cls(kind, row[headline(row)], row["lower"], row["upper"], drop)


@dataclass(frozen=True)
class Ruler:
    """What an axis shows, and its value of no effect. With `per`, shares are read as people."""

    label: str
    null: float | None = None
    per: int = 1

    @classmethod
    def of(cls, heading: Any) -> "Ruler":
        """From a table's heading, or `Estimand.heading`."""
        if code_of(heading) != "estimates":
            return cls(heading or "Estimate")
        return cls(heading.values["label"], heading.values["null"], heading.values.get("per", 1))

    def threshold(self, value: float) -> str:
        return "No effect" if value == self.null else f"Threshold, {exact(self.per * value)}"

    def number(self, ax: Axes, which: str = "x") -> None:
        """Put its numbers on an axis. Call it once the data are drawn."""
        if self.null == 1:
            _ratio_axis(ax, which)
        elif self.per > 1:
            axis = ax.xaxis if which == "x" else ax.yaxis
            axis.set_major_formatter(FuncFormatter(lambda at, _: exact(round(self.per * at, 6))))


type Row = tuple[str, Sequence[Mark] | None]  # a row without marks is a heading


def axes(ax: Axes | None, height: float, width: float = WIDTH) -> Axes:
    """The caller's axes as they are, or new ones of this size in inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise BayesTransportError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    if isinstance(ax.figure, Sheet):
        ax.figure.set_size_inches(width, height)
    return ax


def require[T](thing: object, kind: type[T], source: str, columns: Iterable[str] = ()) -> T:
    """Refuse to plot anything but what `source` returns."""
    if not isinstance(thing, kind) or not set(columns) <= set(getattr(thing, "columns", ())):
        raise BayesTransportError(
            f"This plot takes what {source} returns, and this {type(thing).__name__} is not that."
        )
    return thing


def wrap(text: object, width: int, lines: int = 3) -> str:
    """Text in a few lines. If it is too long its middle goes, since labels often differ last."""
    pieces = textwrap.wrap(str(text), width)
    if len(pieces) > lines:
        pieces[lines - 1 :] = ["…" + " ".join(pieces)[1 - width :]]
    return "\n".join(pieces)


def text_width(text: str, size: float = FONT, weight: str = "normal") -> float:
    """The widest line, in points."""
    font, measure = FontProperties(size=size, weight=weight), text_to_path
    widths = (measure.get_text_width_height_descent(t, font, False)[0] for t in text.splitlines())
    return float(max(widths, default=0.0))


def finish(ax: Axes, x: str, y: str = "", key: Sequence[tuple[Artist, str]] = ()) -> Axes:
    """Label the axes, put the key above them, and keep every label as plain text."""
    room = 72 * WIDTH - 50 - ax.yaxis.get_tick_params().get("pad", 0)  # in points
    ax.set_xlabel(wrap(x, int(room / 5.7)), size=FONT)
    ax.set_ylabel(wrap(y, 36), size=FONT)
    ax.tick_params(labelsize=FONT, color=GREY)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    texts = [ax.xaxis.label, ax.yaxis.label, *ax.texts]
    if key:
        labels = [wrap(label, 30, 2) for _, label in key]
        in_one_row = sum(len(label) + 6 for label in labels) <= 60
        legend = ax.legend(
            [handle for handle, _ in key],
            labels,
            ncols=len(key) if in_one_row else 2,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0.2,
            columnspacing=1.2,
            frameon=False,
            fontsize=FONT - 0.5,
        )
        texts += legend.get_texts()
    for text in texts:
        text.set(parse_math=False, usetex=False)
    return ax


def reference(ax: Axes, null: float) -> None:
    """An upright line at no effect."""
    ax.axvline(null, color=GREY, linewidth=0.8, zorder=1)


def _ratio_axis(ax: Axes, which: str) -> None:
    """A log axis with plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    ax.autoscale(axis="x" if which == "x" else "y")
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high / low < 300 else (1,)
    axis.set_major_locator(
        MaxNLocator(6, steps=[1, 2, 5, 10])
        if high / low < 6
        else LogLocator(subs=steps, numticks=7)
    )
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def labelled_rows(ax: Axes | None, rows: Sequence[Row], pitch: float) -> tuple[Axes, list[float]]:
    """Axes with a label at the left of each row, and each row's place. `pitch` is in inches."""
    if not 0 < len(rows) <= MOST_ROWS:
        raise BayesTransportError(
            f"This plot would have {len(rows):,} rows, and holds 1 to {MOST_ROWS:,}. Select some."
        )
    is_heading = np.array([marks is None for _, marks in rows])
    weights = np.where(is_heading, "bold", "normal").tolist()
    for letters in (28, 21, 14):  # wide letters need shorter lines
        # A heading has no marks beside it, so it may run on into the plot.
        labels = [wrap(label, letters * (2 if marks is None else 1)) for label, marks in rows]
        widths = np.array([text_width(t, FONT, w) for t, w in zip(labels, weights, strict=True)])
        if (widths / np.where(is_heading, 2, 1)).max() <= _LABEL_POINTS:
            break
    widest = widths[~is_heading].max(initial=0)
    needed = np.array([0.17 * label.count("\n") + 0.22 for label in labels]) / pitch
    heights = np.where(is_heading, needed + 0.1, np.maximum(needed, 1))
    places = np.cumsum(heights) - heights / 2
    ax = axes(ax, 1.1 + pitch * heights.sum())
    ax.set_yticks(places, labels, ha="left", ma="left", parse_math=False, usetex=False)
    ax.tick_params(axis="y", length=0, pad=widest + 10)
    for text, weight in zip(ax.get_yticklabels(), weights, strict=True):
        text.set_fontweight(weight)
        if weight == "bold":
            text.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 1})
    ax.set_ylim(heights.sum() + 0.1, -0.1)
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="x", color=FAINT, linewidth=0.6)
    ax.grid(axis="y", visible=False)
    ax.set_axisbelow(True)
    ax.yaxis.set_zorder(2.5)  # headings cover the lines that they cross
    return ax, places.tolist()


def forest(
    ax: Axes | None,
    rows: Sequence[Row],
    ruler: Ruler,
    names: dict[str, str],
    *,
    threshold: float | None = None,
    pitch: float = 0.28,
    numerals: Numerals | None = None,
) -> Axes:
    """Rows of intervals. A ratio's axis is logarithmic, and `numerals` adds values."""
    ax, places = labelled_rows(ax, rows, pitch)
    placed = [
        (m, y + m.drop) for (_, marks), y in zip(rows, places, strict=True) for m in marks or ()
    ]
    if any(mark.drop for mark, _ in placed):  # stripes show which marks share a row
        for y in [y for (_, marks), y in zip(rows, places, strict=True) if marks][::2]:
            ax.axhspan(y - 0.5, y + 0.5, color=FAINT, alpha=0.4, linewidth=0, zorder=0)
    handles: dict[str, Artist] = {}
    for kind, (colour, width, marker, is_filled) in _MARKS.items():
        own = [(m.centre, m.lower, m.upper, y) for m, y in placed if m.kind == kind]
        if not own:
            continue
        values = np.array(own, dtype=float)
        drawn = np.isfinite(values) & ((values > 0) | (ruler.null != 1))
        centre, lower, upper, y = np.where(drawn, values, np.nan).T
        ax.hlines(y, lower, upper, colour, linewidth=width, label=f"_{kind}", zorder=2)
        style: dict[str, Any] = {"marker": marker, "mfc": colour if is_filled else "white"}
        style |= {"mec": BLUE, "ms": 8} if marker == "|" else {"mec": colour, "ms": 5}
        ax.plot(centre, y, linestyle="", label=f"_{kind}", zorder=3, **style)
        style |= {"marker": ""} if np.isnan(centre).all() else {}
        handles[kind] = Line2D([], [], color=colour, lw=width, solid_capstyle="butt", **style)
    key = [(handles[kind], name) for kind, name in names.items() if kind in handles]
    if ruler.null is not None:
        reference(ax, ruler.null)
    if threshold is not None and threshold != ruler.null:
        line = ax.axvline(threshold, color=ORANGE, linewidth=1.1, linestyle="--", zorder=1)
        key.append((line, ruler.threshold(threshold)))
    ruler.number(ax)
    ax.autoscale(axis="x")
    for mark, place in placed if numerals else ():
        _write_value(ax, mark, place, numerals or Numerals())
    return finish(ax, ruler.label, key=key)


def _write_value(ax: Axes, mark: Mark, y: float, numerals: Numerals) -> None:
    """Over its interval, or under a total one, and turned inwards near an edge."""
    low, at, high = ax.xaxis.get_transform().transform(np.insert(ax.get_xlim(), 1, mark.centre))
    across = (at - low) / (high - low)
    side = "left" if across < 0.25 else "right" if across > 0.75 else "center"
    x = {"left": mark.lower, "center": mark.centre, "right": mark.upper}[side]
    rise = -11 if mark.kind == "total" else 10
    shift = ScaledTranslation(0, rise / 72, ax.figure.dpi_scale_trans)
    ax.text(
        x,
        y,
        numerals.estimate(mark.centre, mark.lower, mark.upper),
        transform=ax.transData + shift,
        ha=side,
        va="center",
        size=FONT - 0.5,
        color=BLUE if mark.kind == "total" else GREY,
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.6},
    )


def under_headings(groups: Mapping[str, list[Row]], *, always: bool = False) -> list[Row]:
    is_headed = always or len(groups) > 1
    return [
        row for name, own in groups.items() for row in ([(name, None)] if is_headed else []) + own
    ]
