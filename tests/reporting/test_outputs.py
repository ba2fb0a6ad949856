import csv
import json
from pathlib import Path

import pandas as pd
import pytest

from bayestransport import BayesTransportError
from bayestransport.reporting.cli.outputs import MANIFEST, publishing
from bayestransport.reporting.cli.tables import write_csv
from tests.reporting.commands import contents


def publish(folder, *names, text="new", inputs=(), supersede=True):
    with publishing(folder, inputs, expected=[], supersede=supersede) as outputs:
        for name in names:
            outputs.path(name).write_text(text)


def test_stale_outputs_go_and_the_users_files_stay(tmp_path):
    publish(tmp_path, "a.csv", "fit.nc", "north/b.csv", text="old")
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, "added.csv", supersede=False)
    assert (tmp_path / "north/b.csv").exists()
    publish(tmp_path, "a.csv", inputs=[tmp_path / "fit.nc"])
    found = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != MANIFEST}
    assert found == {"a.csv": "new", "fit.nc": "old", "notes.txt": "mine"}


@pytest.mark.parametrize("why", ["not an earlier output", "edited", "inputs"])
def test_nothing_of_the_users_is_overwritten(tmp_path, why):
    publish(tmp_path, "a.csv", "b.csv", text="old")
    name = "c.csv" if "earlier" in why else "b.csv"
    if why != "inputs":
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(BayesTransportError, match=why):
        publish(tmp_path, "a.csv", name, inputs=[tmp_path / name] * (why == "inputs"))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failing", range(6))
def test_a_move_that_fails_is_undone(tmp_path, monkeypatch, failing):
    publish(tmp_path, "a.csv", "b.csv", text="old")
    before, rename, count = contents(tmp_path), Path.rename, iter(range(99))

    def unreliable(source, destination):
        if next(count) == failing:
            raise PermissionError("open in another program")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", unreliable)
    with pytest.raises(BayesTransportError, match="another program"):
        publish(tmp_path, "a.csv", "c.csv")
    assert contents(tmp_path) == before


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    publish(tmp_path / "out", "a.csv")
    (tmp_path / "mine.csv").write_text("new")
    manifest = tmp_path / "out" / MANIFEST
    listed = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(listed | {"../mine.csv": listed["a.csv"]}))
    publish(tmp_path / "out", "b.csv")
    assert (tmp_path / "mine.csv").exists()


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_spreadsheet_with_another_separator_finds_no_formula(tmp_path, separator):
    labels = [f"a{separator}{start}1+1{separator}" for start in ("=", " +", '"@', "-")]
    write_csv(pd.DataFrame({"level": labels, "mean": 1.0}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert len(cells) > len(labels) + 1
    assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))] == []
