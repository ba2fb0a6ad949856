"""Running the command line in this process, on small files."""

import json
import shutil
from pathlib import Path

from typer.testing import CliRunner

from bayestransport.reporting.cli import app

ROOT = Path(__file__).parents[2]
HARBOR = """
[trial]
data = "harbor.csv"
outcome = "score"
treatment = "arm"
control = "usual"
better = "higher"

[model]
diagram = "S -> prep -> score; arm -> score"

[target]
data = "ridge.csv"
"""


def harbor_file(folder, text=HARBOR):
    for name in ("harbor.csv", "ridge.csv"):
        shutil.copy(ROOT / "models/harbor_ridge" / name, folder)
    path = folder / "analysis.toml"
    path.write_text(text, encoding="utf-8")
    return path


def invoke(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def answer(*words):
    done = invoke(*words, "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*words, status=1):
    done = invoke(*words)
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error: ")]
    assert (done.exit_code, done.stdout, len(errors)) == (status, "", 1), done.output
    assert "unexpected" not in errors[0]
    return errors[0]


def row(found, table, **labels):
    (match,) = [r for r in found["tables"][table]["rows"] if labels.items() <= r.items()]
    return match


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
