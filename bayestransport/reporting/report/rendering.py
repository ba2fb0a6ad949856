"""One report as HTML, Markdown or JSON."""

import io
import json
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context, rcdefaults, rcParams
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bayestransport.reporting.plots.canvas import Sheet
from bayestransport.reporting.report.content import UNDECLARED, Block, Chart, Report, Table

_FIGURES = re.compile(r"(?:[\d\s.,%()e+\N{MINUS SIGN}]|to|under|over|no limit|unknown)*")
_MARKUP = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")


def _page(report: Report, name: str, *, autoescape: bool) -> str:
    environment = Environment(
        loader=PackageLoader("bayestransport.reporting.report"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=None if autoescape else _markdown_text,
    )
    environment.filters |= {"svg": _svg, "numeric": _numeric, "is_wide": _is_wide}
    environment.tests["unbroken"] = re.compile(r"\S{24}").search
    sections = [section for section in report.sections if section.blocks]
    template = environment.get_template(name)
    return template.render(report=report, sections=sections, undeclared=UNDECLARED)


def _markdown_text(value: object) -> str:
    text = _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
    return text.replace("&", "&amp;").replace("<", "&lt;")


def _numeric(table: Table) -> list[bool]:
    """Whether each column holds only figures. The first holds labels."""
    columns = enumerate(table.columns.values())
    return [k > 0 and all(_FIGURES.fullmatch(str(cell)) for cell in cells) for k, cells in columns]


def _is_wide(table: Table) -> bool:
    """Whether its rows must be stacked to fit a phone."""
    widths = [max((len(str(c)) for c in cells), default=0) for cells in table.columns.values()]
    return len(widths) > 2 and sum(width + 3 for width in widths) > 44


def _svg(chart: Chart, number: str) -> Markup:
    """The picture as inline SVG whose text is text, whatever the user's own matplotlib style."""
    out = io.StringIO()
    with rc_context(), warnings.catch_warnings():
        rcdefaults()
        rcParams.update({"svg.fonttype": "none", "svg.hashsalt": number})
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        sheet = FigureCanvasSVG(Sheet(layout=(layout := ConstrainedLayoutEngine()), dpi=72)).figure
        chart.draw(ax=sheet.add_subplot())
        # Left to `savefig`, the layout would be worked out twice.
        layout.execute(sheet)
        sheet.set_layout_engine(None)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        sheet.savefig(out, format="svg", metadata=unsigned)
    width, height = sheet.get_size_inches() * 72
    body = out.getvalue().split("<svg", 1)[1].split(">", 1)[1]
    opening = Markup('<svg role="img" aria-label="{}" viewBox="0 0 {:.1f} {:.1f}" width="{:.0f}">')
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # these ids would repeat from picture to picture
    return opening.format(chart.caption, width, height, 1.4 * width) + Markup(body)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows for JSON, which has no NaN and no infinity."""
    flat = table if table.index.names == [None] else table.reset_index(allow_duplicates=True)
    return [
        {str(name): _plain(value) for name, value in zip(flat.columns, row, strict=True)}
        for row in flat.astype(object).itertuples(index=False)
    ]


def _plain(value: Any) -> Any:
    if pd.isna(value):
        return None
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _block(block: Block) -> dict[str, Any]:
    found: dict[str, Any]
    if isinstance(block, Chart):
        found = {"caption": block.caption, "table": block.table and _block(block.table)}
    elif isinstance(block, Table):
        found = {"caption": block.caption, "columns": list(block.columns), "rows": block.rows}
        found["data"] = None if block.data is None else _records(block.data)
    else:
        found = asdict(block)
    return {"kind": block.kind} | found


def _json(report: Report) -> str:
    content = {
        "title": report.title,
        "subtitle": report.subtitle,
        "summary": _records(report.summary),
        "warnings": report.warnings,
        "sections": {
            section.key: {"title": section.title, "blocks": list(map(_block, section.blocks))}
            for section in report.sections
            if section.blocks
        },
    }
    return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False, default=str) + "\n"


RENDERERS: dict[str, Callable[[Report], str]] = {
    ".html": lambda report: _page(report, "report.html", autoescape=True),
    ".htm": lambda report: _page(report, "report.html", autoescape=True),
    ".md": lambda report: _page(report, "report.md", autoescape=False),
    ".json": _json,
}
