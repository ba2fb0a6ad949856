"""The second half of a report: how firm the answer is, what to do, and the record."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from bayestransport.analysis.alternatives import standard_deltas
from bayestransport.analysis.decisions import decide
from bayestransport.analysis.information import value_of_information
from bayestransport.analysis.sensitivity import prior_sensitivity
from bayestransport.analysis.tipping import TippingPoint, tipping_point
from bayestransport.analysis.weighting import weighting_check
from bayestransport.inference.storage import versions
from bayestransport.model.printing import overview, prior_table
from bayestransport.reporting.content import (
    Block,
    Chart,
    Facts,
    Table,
    Text,
    capital,
    intervals,
    labels,
    notes,
    unless_refused,
)
from bayestransport.reporting.effect_plots import plot_held_out, plot_uncertainty
from bayestransport.reporting.numerals import Numerals, chance, exact, percent
from bayestransport.reporting.population_plots import plot_weights
from bayestransport.reporting.question import Question
from bayestransport.reporting.sensitivity_plots import plot_sensitivity, plot_tipping

_MOST_DRAWN = 40
_CHECKS = {
    "r_hat": "R-hat",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "divergences": "divergences",
    "weight_ess": "weight ESS",
    "pareto_k": "Pareto k",
}


def robustness(q: Question, sensitivity: bool | pd.DataFrame | None) -> Iterator[Block]:
    """The tipping point and prior sensitivity."""
    if q.line is not None:
        yield from unless_refused("The tipping point", _tipping(q, q.line))
    if sensitivity is not False:
        yield from unless_refused("Prior sensitivity", _sensitivity(q, sensitivity))


def _tipping(q: Question, line: float) -> Iterator[Block]:
    points = {
        name: tipping_point(q.result, threshold=line, **pair) for name, pair in q.each.items()
    }
    description, first = q.result.description, next(iter(points.values()))
    goal = "no effect" if line == q.null else f"the threshold of {exact(line)}"
    units = description.link.units.replace("outcome units", f"units of {description.outcome}")
    names = ("delta", "limit", "delta_in_outcome_units", "limit_in_outcome_units")
    data = pd.DataFrame({n: {c: getattr(p, n) for c, p in points.items()} for n in names})
    data = data.rename_axis("contrast")
    columns = {
        "Contrast": data.index,
        "For the median": list(map(Numerals(), data["delta"])),
        "For the interval's limit": list(map(Numerals(), data["limit"])),
    }
    table = Table(f"The unmeasured difference that reaches {goal}, in {units}", columns, data)
    yield Text(_tipping_words(q, first, goal, units)) if len(points) == 1 else table
    caption = (
        "The answer if the whole unmeasured difference were known. "
        "At zero it is the statistical one."
    )
    yield Chart(
        caption + q.which, partial(plot_tipping, first), table if len(points) == 1 else None
    )


def _tipping_words(q: Question, point: TippingPoint, goal: str, units: str) -> str:
    if not point.reachable:
        return f"No unmeasured difference, however large, would bring the estimate to {goal}."
    write, row = Numerals(), q.row(next(iter(q.each)), "statistical")
    size, moved = f"{write(point.delta)} in {units}", write(point.delta_in_outcome_units)
    size += f" ({moved} in {q.result.label})" * (moved not in ("", write(point.delta)))
    words = f"An unmeasured difference of {size} would bring the estimate to {goal}. "
    if row["lower"] <= point.threshold <= row["upper"]:
        return words + "The statistical interval includes it already."
    return words + f"At {write(point.limit)}, the statistical interval would touch it."


def _sensitivity(q: Question, given: bool | pd.DataFrame | None) -> Iterator[Block]:
    result, left_out = q.result, ""
    if isinstance(given, pd.DataFrame):
        table = given
    else:
        if not q.has_rows:
            left_out = "they need the trial's rows, which a stored result lacks. Pass evidence=."
        elif given is None and result.fit.engine != "direct":
            left_out = "each may need a new NUTS fit. Pass sensitivity=True to run them."
        options = {"evidence": q.evidence, "target": q.target, "threshold": q.threshold}
        only = standard_deltas(result) if left_out else None
        table = prior_sensitivity(result, unmeasured=only, progress=False, **options, **q.contrast)
        yield from _verdict(q, table)
    columns: dict[str, Any] = labels(table)
    write = q.numerals if given is not table else Numerals()
    columns["Mean"] = list(map(write, table["effect"]))
    for name in ("statistical", "total"):
        ends = table[f"{name}_lower"], table[f"{name}_upper"]
        columns[f"{capital(name)} (95%)"] = list(map(write.interval, *ends))
    numbers = Table(table.attrs.get("heading", "Under other assumptions"), columns, table)
    caption, drawn = "The same analysis under other priors and other sizes of delta.", table
    if table.index.nlevels > 1:
        drawn = table.loc[table.index[0][0]]
        caption += f" Shown for {table.index[0][0]}."
    caption += f" The first {_MOST_DRAWN} are drawn." * (len(drawn) > _MOST_DRAWN)
    threshold = None if given is table else q.threshold  # the user's table has its own scale
    yield Chart(
        caption, partial(plot_sensitivity, drawn[:_MOST_DRAWN], threshold=threshold), numbers
    )
    for note in notes(table, result.warnings):
        if isinstance(note, Text) and not note.text.startswith(("probability is", "Refitted")):
            yield note
    if left_out:
        yield Text(f"Changes to the model's priors are left out: {left_out}", "note")


def _verdict(q: Question, table: pd.DataFrame) -> Iterator[Block]:
    if len(q.each) > 1:
        return
    ran = table.dropna(subset="effect")
    low, high = q.numerals(ran["effect"].min()), q.numerals(ran["effect"].max())
    span = f"stays at {low}" if low == high else f"runs from {low} to {high}"
    words = f"Over this analysis and {len(ran) - 1} with other assumptions, the estimate {span}."
    if q.line is not None:
        count = int(((ran["total_lower"] <= q.line) & (ran["total_upper"] >= q.line)).sum())
        goal = "no effect" if q.line == q.null else "the threshold"
        words += f" The total interval includes {goal} in {count or 'none'} of the {len(ran)}."
    yield Text(words)


def decision(q: Question) -> Iterator[Block]:
    """Cost and the decision, where the user has said what is at stake."""
    if q.is_plain or (q.threshold is None and not q.has_money):
        return
    # A threshold serves without better=. A cost that cannot be used is the user's to mend.
    yield from _decision(q) if q.has_money else unless_refused("The decision", _decision(q))


def _decision(q: Question) -> Iterator[Block]:
    stakes = {"threshold": q.threshold, "cost": q.cost, "value": q.value, "better": q.better}
    table = decide(q.result, **stakes, **q.contrast)
    given = {"Threshold": q.threshold, "Extra cost per person": q.cost, "Value of a unit": q.value}
    if choice := table.attrs["choice"]:
        basis = "net benefit" if q.value is not None else "effect against the threshold"
        other = (
            f"With no unmeasured difference it would be {choice['statistical']}, so the choice "
            "rests on delta."
        )
        same = "That holds under both intervals."
        ending = same if choice["total"] == choice["statistical"] else other
        yield Text(f"By expected {basis}, the better choice is {choice['total']}. {ending}")
    yield Facts({name: _stated(value) for name, value in given.items() if value is not None})
    measures = table.index.get_level_values("measure")
    shown, columns = table[~measures.str.endswith((", lower", ", upper"))], {}
    for name in table:
        cells = columns[capital(name)] = []
        for (contrast, measure), value in shown[name].items():
            ends = [table[name].get((contrast, f"{measure}, {end}")) for end in ("lower", "upper")]
            if measure.startswith("probability"):
                cells.append(chance(value))
            else:
                cells.append(
                    q.numerals(value) if ends[0] is None else Numerals().estimate(value, *ends)
                )
    yield Table("", labels(shown) | columns, table)
    yield from (
        n
        for n in notes(table, q.result.warnings)
        if "y expected" not in str(n) and "By net" not in str(n)
    )
    if choice:
        worth = value_of_information(q.result, **stakes, **q.contrast)
        if worth["value"].max() <= 0:
            yield Text(
                "Under these assumptions, more information is very unlikely to change the choice."
            )
            return
        columns = {
            "Worth": list(map(Numerals(), worth["value"])),
            "Chance of a new choice": list(map(chance, worth["changes_choice"])),
        }
        yield Table(worth.attrs["heading"].split(". Today")[0], labels(worth) | columns, worth)
        yield from notes(worth, q.result.warnings)


def _stated(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{arm}: {_stated(own)}" for arm, own in value.items())
    return exact(value) if isinstance(value, int | float) else str(value)


def learning(q: Question) -> Iterator[Block]:
    """The largest source of uncertainty, and what would reduce it."""
    table = q.result.uncertainty(**q.first)
    shares = table["share"].droplevel("contrast").drop(["total", "remainder"])
    is_delta = shares.index.str.startswith("delta")
    remedies = {
        "unmeasured differences. Outcomes from the target itself, such as a pilot, would narrow "
        f"that, and a larger sample in {q.source} would not": shares[is_delta].sum(),
        "the target's mix. A larger survey of the target would narrow that": shares["target mix"],
        f"sampling error in {q.source}. More outcomes from people like the target's would narrow "
        "that": shares.iloc[0],
        "the effect stated for those with no counterpart. Outcomes from them would narrow that": shares[
            ~is_delta
        ]
        .iloc[2:]
        .sum(),
    }
    whose = f"For {next(iter(q.each))}, the" if len(q.each) > 1 else "The"
    yield Text(
        f"{whose} largest source of uncertainty is {max(remedies, key=remedies.__getitem__)}."
    )
    shown = {"Share": list(map(percent, table["share"]))}
    numbers = Table("Sources of uncertainty", labels(table) | shown, table)
    draw = partial(plot_uncertainty, q.result, **q.first)
    yield Chart("Where the total variance comes from." + q.which, draw, numbers)
    yield from notes(table)


def weighting(q: Question) -> tuple[list[Block], list[str]]:
    """The cross-check by weighting, and what the opening must say of it."""
    cautions: list[str] = []

    def blocks() -> Iterator[Block]:
        check = weighting_check(q.result, evidence=q.evidence, target=q.target, **q.contrast)
        table = check.estimates
        if check.disagrees:
            cautions.append(
                "A doubly robust estimate disagrees with the model's, which may miss for people "
                "like the target's: see “Checks and warnings”."
            )
        verdicts = [
            ""
            if method == "model" or pd.isna(row["mean"])
            else "disagrees"
            if row["disagrees"]
            else "agrees"
            for (*_, method), row in table.iterrows()
        ]
        caption = "The same question by weighting, with statistical intervals"
        yield intervals(caption, table, q.numerals, {"With the model": verdicts})
        yield from notes(table, q.result.warnings)
        if check.weights.nunique() > 10:
            yield Chart(
                "A few large weights mean that a few people decide the answer.",
                partial(plot_weights, check),
            )

    return [] if q.is_person else unless_refused("The cross-check by weighting", blocks()), cautions


def checks(q: Question, weighted: list[Block], held_out: pd.DataFrame | None) -> Iterator[Block]:
    """Fit checks, dropped rows and every warning."""
    result, diagnostics = q.result, q.result.fit.diagnostics
    found = diagnostics.to_series()
    figures = [
        f"{_CHECKS[n]} {Numerals(3 if n == 'r_hat' else None)(v)}"
        for n, v in found.items()
        if n in _CHECKS
    ]
    dropped = [f"{n:,}" + f" in {arm}" * (not q.is_plain) for arm, n in result.dropped.items() if n]
    yield Facts(
        {
            "Convergence": f"{'Passed' if diagnostics.ok else 'Failed'}: {', '.join(figures)}.",
            "Engine": f"{diagnostics.engine}, {diagnostics.draws:,} draws. {diagnostics.choice}".strip(),
            "Dropped for blanks": "; ".join(dropped) or "Nobody",
        }
    )
    yield from every_warning(result.warnings)
    yield from weighted
    if (pilot := result.pilot_check) is not None:
        columns = {capital(str(n).replace("_", " ")): list(map(_cell, pilot[n])) for n in pilot}
        yield Table("The pilot against what was predicted for it", labels(pilot) | columns, pilot)
        yield from notes(pilot, result.warnings)
    if held_out is not None:
        shown = held_out.dropna(subset="predicted").set_index("contrast", append=True)
        write = Numerals.suiting(shown)
        extra = {"Observed": map(write, shown["observed"]), "Covered": map(_cell, shown["covered"])}
        numbers = intervals("Held-out studies", shown, write, extra, "predicted")
        yield Chart(
            "Each study, predicted from the others.", partial(plot_held_out, held_out), numbers
        )
        yield from notes(held_out)


def _cell(value: Any) -> str:
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    return (
        "" if pd.isna(value) else Numerals()(value) if pd.api.types.is_number(value) else str(value)
    )


def every_warning(warnings: Sequence[str]) -> list[Block]:
    return [Text(text, "caution") for text in dict.fromkeys(warnings)] or [
        Text("No warnings were raised in fitting or transport.")
    ]


def software() -> dict[str, str]:
    return {
        "Report made with": ", ".join(f"{name} {version}" for name, version in versions().items())
    }


def record(q: Question) -> Iterator[Block]:
    """The model, hashes, seeds and versions."""
    result, description = q.result, q.result.description
    model, equation, *_, priors_in = overview(description)
    facts = {
        "Model": model,
        "Equation": equation,
        "Evidence hash": description.digest,
        "Target hash": result.placement.population.digest or "None",
        "Seeds": f"fit {result.fit.seed}, transport {result.request.seed}",
    }
    yield Facts(facts | software())
    priors = prior_table(description).rename_axis("term")
    columns = {capital(name): priors[name] for name in priors}
    yield Table(priors_in.rstrip(":"), labels(priors) | columns, priors)
