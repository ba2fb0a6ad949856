"""The manual's code runs, and its reference is complete."""

import doctest
import importlib
import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import bayestransport as bt

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def holding(text, paths):
    return [path for path in sorted(paths) if text in path.read_text(encoding="utf-8")]


@pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
@pytest.mark.parametrize(
    "page", holding("```python", [README, *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_a_pages_code_runs_in_order(page, tmp_path, monkeypatch):
    if page == README:
        for table in ROOT.glob("models/harbor_ridge/*.csv"):
            shutil.copy(table, tmp_path)
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "An indented or unclosed block would not run."
    try:
        for block in blocks:
            # Padding makes a traceback name the page's own line.
            code = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            exec(compile(code, page, "exec"), names)
    finally:
        pyplot.close("all")


@pytest.mark.parametrize(
    "path", holding(">>> ", ROOT.glob("bayestransport/**/*.py")), ids=lambda path: path.stem
)
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    # With none of the module's names, as a reader would run them.
    failed, attempted = doctest.testmod(module, globs={}, optionflags=doctest.NORMALIZE_WHITESPACE)
    pyplot.close("all")
    assert attempted
    assert not failed


def test_the_reference_lists_every_public_name_once():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: bayestransport\.(\w+)$", text, re.MULTILINE)) == sorted(
        bt.__all__
    )
