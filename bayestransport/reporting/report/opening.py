"""The opening of a report: the answer in words, whatever limits it, and its boundary."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bayestransport.core.formatting import Numerals, exact, percent, percent_chance
from bayestransport.core.notes import code_of
from bayestransport.effects.annotated import headline
from bayestransport.effects.updates.unanchored import assumption
from bayestransport.reporting.plots.effects import trial_name
from bayestransport.reporting.report.content import (
    INTERVALS,
    Block,
    Cards,
    Facts,
    Table,
    Text,
    capital,
    includes,
    labels,
    notes,
)
from bayestransport.reporting.report.question import Question
from bayestransport.reporting.report.scope import BOUNDARY

_MOST_WARNINGS = 3


def answer(q: Question, cautions: list[str]) -> Iterator[Block]:
    """`cautions` come from checks that the report itself ran."""
    lead, *figures = _one_answer(q) if len(q.each) == 1 else _several_answers(q)
    yield from (
        Text(text, "caution") for text in assumption(q.estimand.description, q.estimand.delta)
    )
    yield lead
    if not (diagnostics := q.result.fit.diagnostics).ok:
        failure = "The fit failed its convergence checks, so do not rely on these numbers."
        yield Text(" ".join([failure, *diagnostics.problems]), "caution")
    yield from figures
    yield from _compliers(q)
    yield from (Text(text, "caution") for text in [*_limits(q), *cautions])
    if (chances := q.result.chances) is not None:
        bounds = {capital(n).replace("_", " "): list(map(percent, chances[n])) for n in chances}
        yield Table(chances.attrs["heading"], labels(chances) | bounds, chances)
        yield from notes(chances)
    absent = ("intervention", "comparator") * q.is_plain
    yield Facts({title: getattr(q.scope, n) for n, title in BOUNDARY.items() if n not in absent})


def _compliers(q: Question) -> Iterator[Block]:
    """What the answer is the effect of, where some who are offered the treatment do not take it."""
    if q.estimand.description.received is None:
        return
    table = q.summary.xs("compliers, total", level="estimate")
    row, write = table.iloc[0], Numerals.suiting(table, q.null or 0.0)
    estimate = write.estimate(*row[[headline(table), "lower", "upper"]])
    yield Text(
        f"{' '.join(q.estimand.delivery_notes)} The {q.what[0].lower()}{q.what[1:]} among "
        f"compliers, who are {percent(row['share'])} of the target, is {estimate} by the total "
        "interval."
    )


def _where(q: Question) -> str:
    article = "the " * (q.estimand.population.name == "target")
    return f"For {q.result.name}" if q.is_person else f"In {article}{q.result.name}"


def _one_answer(q: Question) -> Iterator[Block]:
    (contrast,) = q.each
    yield Text(f"{_where(q)}, {_claim(q, contrast)}", "lead")
    whom = "This profile" if q.is_person else capital(q.result.name)
    rows = {f"{whom}, {name}": q.row(contrast, name) for name in INTERVALS}
    if (contrast, "trial") in q.summary.index:
        rows = {capital(trial_name(q.result)): q.summary.loc[contrast, "trial"]} | rows
    yield Cards.of(rows, q.numerals)
    if sentences := " ".join(_readings(q, contrast)):
        yield Text(sentences)


def _claim(q: Question, contrast: str) -> str:
    write, total, label = q.numerals, q.row(contrast, "total"), q.result.label
    centre, lower, upper = total[[headline(total), "lower", "upper"]]
    limits = write.interval(lower, upper)
    estimate = f"is estimated at {write(centre)} (95% total interval {limits})."
    if q.is_plain:
        return f"the {label} {estimate}"
    subject = f"the {q.what[0].lower()}{q.what[1:]}, {q.versus_of(contrast)},"
    if includes(total, q.null):
        return (
            f"{subject} {estimate} That interval includes {q.null:g}, so the direction of the "
            "effect is not established."
        )
    if q.scale != "difference":
        return f"{subject} {estimate}"
    side = "higher" if lower > 0 else "lower"
    return (
        f"the {label} is estimated to be {write(abs(centre))} {side} with "
        f"{q.named(q.first['arm'])} than with {q.named(q.first['versus'])} "
        f"(95% total interval {write.interval(*sorted([abs(lower), abs(upper)]))} {side})."
    )


def _readings(q: Question, contrast: str) -> Iterator[str]:
    result, (statistical, total) = q.result, (q.row(contrast, name) for name in INTERVALS)
    if q.scale == "difference" and result.estimand.bounds == (0, 1):
        write = Numerals(None if q.numerals.places is None else max(q.numerals.places - 3, 0))
        scaled = write.estimate(*total[["mean", "lower", "upper"]] * 1000)
        yield f"Per 1,000 people, {'that' if q.is_plain else 'the difference'} is {scaled}."
    if q.delta:
        yield (
            f"The total interval allows for unmeasured differences from {q.source}, and the "
            "statistical one assumes that there are none."
        )
    if _direction(q, total) != _direction(q, statistical):
        yield "Whether the direction is clear rests on what is assumed of those differences."
    if q.threshold is not None:
        above = _above(q, contrast)
        side, odds = ("above", above) if above >= 0.5 else ("below", 1 - above)
        yield (
            f"With total uncertainty, the probability of a value {side} the threshold of "
            f"{exact(q.threshold)} is {percent_chance(odds)}."
        )


def _direction(q: Question, row: pd.Series) -> str:
    if q.null is None or includes(row, q.null):
        return "not established"
    return "higher" if row["lower"] > q.null else "lower"


def _above(q: Question, contrast: str) -> float:
    return float((q.estimates[contrast](q.estimand.draws()) > (q.threshold or 0)).mean())


def _several_answers(q: Question) -> Iterator[Block]:
    directions = [_direction(q, q.row(contrast, "total")) for contrast in q.each]
    count, control = len(directions), q.named(q.first["versus"])
    tallies = [
        f"{side} with {f'all {count}' if own == count else own}"
        for side in ("higher", "lower")
        if (own := directions.count(side))
    ]
    lead = f"{_where(q)}, {count} arms are compared with {control}."
    if tallies:
        lead += (
            f" By the 95% total intervals, the {q.result.label} is {' and '.join(tallies)} of them."
        )
    if unclear := directions.count("not established"):
        lead += (
            f" For {f'all {count}' if unclear == count else unclear}, the total interval includes "
            f"{q.null:g}, so the direction of the effect is not established."
        )
    yield Text(lead, "lead")
    columns: dict[str, list[Any]] = {"Arm": [q.named(pair["arm"]) for pair in q.each.values()]}
    for name in ("total", "statistical"):
        rows = (
            q.row(contrast, name)[[headline(q.summary), "lower", "upper"]] for contrast in q.each
        )
        columns[f"{capital(name)} (95%)"] = [q.numerals.estimate(*row) for row in rows]
    if q.threshold is not None:
        columns[f"Chance above {exact(q.threshold)}"] = [
            percent_chance(_above(q, c)) for c in q.each
        ]
    yield Table(f"{q.what}, against {control}", columns | {"Direction": directions})


def _limits(q: Question) -> Iterator[str]:
    result = q.result
    if share := result.support.unsupported_share:
        fate = "leaves them out" if result.is_restricted else "assumes or extrapolates for them"
        yield (
            f"{capital(percent(share))} of the target has no counterpart in {q.source}. "
            f"This answer {fate}."
        )
    if path := result.estimand.open_path:
        yield f"The diagram does not license this transport, which rests on an assumption: {path}"
    if result.estimand.description.observational and not q.is_plain:
        yield (
            "Treatment was not randomized. This answer assumes that the model's covariates "
            "account for who was treated."
        )
    if not q.delta:
        yield "No allowance is made for unmeasured differences: total and statistical are the same."
    others = [
        text
        for text in dict.fromkeys(result.warnings)
        if text not in result.fit.diagnostics.problems and code_of(text) != "not_covered"
    ]
    yield from others[:_MOST_WARNINGS]
    if len(others) > _MOST_WARNINGS:
        yield "There are more warnings under “Checks and warnings”."
