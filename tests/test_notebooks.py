"""Every notebook runs, and is stored with clean outputs."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest

from notebooks.refresh import execute

ROOT = Path(__file__).resolve().parents[1]
each_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def figures(notebook):
    cells = code_cells(notebook)
    return [sum("image/png" in out.get("data", {}) for out in cell.outputs) for cell in cells]


@each_notebook
def test_it_runs_and_draws_the_stored_figures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "jupyter"))
    shutil.copytree(ROOT / "models", tmp_path / "models")
    (folder := tmp_path / "notebooks").mkdir()
    fresh = execute(Path(shutil.copy(path, folder)))
    assert figures(fresh) == figures(nbformat.read(path, as_version=4))
    assert [file.name for file in folder.iterdir()] == [path.name]


@each_notebook
def test_it_is_stored_as_one_clean_run(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(cell.metadata for cell in cells)
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(^|\s)/\w+/| at 0x", text), "A path or an address of one machine."
    assert path.stat().st_size < 400_000


@each_notebook
def test_the_manual_lists_it(path):
    assert f"`{path.stem}`" in (ROOT / "docs/index.md").read_text(encoding="utf-8")
