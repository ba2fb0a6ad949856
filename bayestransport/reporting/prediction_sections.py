"""A report on a prediction model in a new population."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from bayestransport.analysis.prediction.performance import PILOT, PredictionRisk
from bayestransport.reporting.answer_sections import coverage
from bayestransport.reporting.content import (
    Block,
    Cards,
    Chart,
    Facts,
    Report,
    Section,
    Table,
    Text,
    capital,
    intervals,
    labels,
    notes,
)
from bayestransport.reporting.judgement_sections import every_warning, software
from bayestransport.reporting.numerals import Numerals, chance, percent
from bayestransport.reporting.prediction_plots import MEASURES, plot_calibration, plot_drift
from bayestransport.reporting.scope import BOUNDARY, Scope


def prediction_report(risk: PredictionRisk, scope: Scope, bar: Mapping[str, Any] | None) -> Report:
    """`bar` holds the arguments of `PredictionRisk.adequacy`."""
    summary = risk.summary()
    measure = "loss" if "loss" in summary.index.unique("measure") else "prediction"
    declared = {capital(name): text for name, (text, _) in scope.tied(()).items() if text}
    declared |= {f"Why {name} matters": why for name, why in scope.reasons.items()}
    sections = [
        ("answer", "The answer", _answer(risk, summary.loc[measure], measure, scope, bar)),
        ("comparison", "Source and target", _performance(risk, summary)),
        ("drift", "Mix or drift", _drift(risk, measure)),
        ("support", "Whom the source covers", coverage(risk, "the source")),
        ("differences", "What else differs", [Facts(declared)] * bool(declared)),
        ("checks", "Checks and warnings", every_warning(risk.warnings)),
        ("record", "For the record", [Facts({"Seed": str(risk.seed)} | software())]),
    ]
    content = [Section(key, title, list(blocks)) for key, title, blocks in sections]
    subtitle = "How a prediction model would perform in a new population"
    return Report(capital(risk.title), subtitle, summary, risk.warnings, content)


def _answer(
    risk: PredictionRisk, rows: pd.DataFrame, measure: str, scope: Scope, bar: Any
) -> Iterator[Block]:
    write, part = Numerals.suiting(rows), "supported" if risk.is_restricted else "target"
    whom = "the supported part of the target" if risk.is_restricted else "the target"
    ways = {
        f"{part}, statistical": "if only the mix differs",
        f"{part}, total": "allowing for unmeasured differences",
        PILOT: "judging by the pilot",
    }
    keys = [key for key in ways if key in rows.index]
    last = rows.loc[keys[-1]]
    yield Text(
        f"In {whom}, {ways[keys[-1]]}, the model's {MEASURES[measure]} is estimated at "
        f"{write(last['mean'])} (95% interval {write.interval(last['lower'], last['upper'])}), "
        f"against {write(rows.loc['source', 'mean'])} in the source.",
        "lead",
    )
    shown = rows.loc[["source", *keys]].iterrows()
    yield Cards(
        [
            (capital(k), write(r["mean"]), f"95%: {write.interval(r['lower'], r['upper'])}")
            for k, r in shown
        ]
    )
    yield from (Text(note, "note") for note in risk.notes)
    if share := risk.support.unsupported_share:
        words = "of the target has no counterpart in the source. Nothing is established for them."
        yield Text(f"{capital(percent(share))} {words}", "caution")
    if risk.warnings:
        yield Text("The analysis raised warnings: see “Checks and warnings”.", "caution")
    if bar is not None:
        table = risk.adequacy(**bar)
        columns = {
            "Probability": list(map(chance, table["probability"])),
            "Share": list(map(percent, table["share"])),
            "Basis": table["basis"],
        }
        yield Table(table.attrs["heading"], labels(table) | columns, table)
    asked = ("population", "outcome", "horizon")
    yield Facts(
        {
            title: getattr(scope, n)
            for n, title in BOUNDARY.items()
            if n in asked or getattr(scope, n)
        }
    )


def _by_measure(caption: str, table: pd.DataFrame) -> Table:
    """Intervals, each rounded to suit its own measure."""
    writers = {name: Numerals.suiting(own) for name, own in table.groupby(level="measure")}
    rows = list(
        zip(
            table.index.get_level_values("measure").map(writers),
            table.to_dict("records"),
            strict=True,
        )
    )
    columns = {
        "Mean": [write(row["mean"]) for write, row in rows],
        "95% interval": [write.interval(row["lower"], row["upper"]) for write, row in rows],
    }
    return Table(caption, labels(table) | columns, table)


def _performance(risk: PredictionRisk, summary: pd.DataFrame) -> Iterator[Block]:
    yield _by_measure("Every measure", summary)
    if "observed" in risk.estimates["source"]:
        table = risk.calibration()
        predicted = {"Predicted": map(Numerals.suiting(table), table["predicted"])}
        numbers = intervals("Calibration", table, None, predicted, "observed")
        caption = "Points above the line are under-predicted, and those below it over-predicted."
        yield Chart(caption, partial(plot_calibration, risk), numbers)


def _drift(risk: PredictionRisk, measure: str) -> Iterator[Block]:
    table = risk.split()
    if table.empty:
        return
    caption = f"Why the {MEASURES[measure]} changes from the source."
    numbers = _by_measure("Change from the source", table)
    yield Chart(caption, partial(plot_drift, risk, measure=measure), numbers)
    yield from (
        Text(note.replace("`by`", "the covariates"), "note") for note in table.attrs["notes"]
    )
    if risk.pilot_groups:
        pilot = risk.pilot_check()
        write = Numerals.suiting(pilot)
        extra = {capital(name): map(write, pilot[name]) for name in ("predicted", "observed")}
        yield intervals("The pilot against its predictions", pilot, write, extra, "gap")
        yield from notes(pilot)
