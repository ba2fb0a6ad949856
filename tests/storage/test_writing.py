"""Writes that fail, are killed, or meet an earlier file."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pytest

import bayestransport as bt
from bayestransport.core.files import replacing
from bayestransport.reporting.cli.outputs import publishing
from tests.harbor import harbor_fit, ridge

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes, links and limits are POSIX's")


def python(code, folder):
    return subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=folder, capture_output=True, text=True, check=False
    )


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_full_disk_is_an_error_and_leaves_the_earlier_file_whole(tmp_path):
    harbor_fit().save(tmp_path / "fit.nc")
    before = (tmp_path / "fit.nc").read_bytes()
    code = """
import resource, bayestransport as bt
fit = bt.load("fit.nc")
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    fit.save("fit.nc")
except bt.BayesTransportError as error:
    print(error)
"""
    done = python(code, tmp_path)
    assert (done.returncode, done.stdout[:37]) == (0, "Cannot write 'fit.nc': File too large")
    assert (names(tmp_path), (tmp_path / "fit.nc").read_bytes()) == (["fit.nc"], before)


def test_what_a_killed_write_left_goes_with_the_next(tmp_path):
    code = """
import os
from bayestransport.core.files import replacing
with replacing("a.txt") as scratch:
    scratch.write_text("secret")
    os.kill(os.getpid(), 9)
"""
    python(code, tmp_path)
    assert list(tmp_path.glob(".*/a.txt"))
    with publishing(tmp_path, [], expected=[], supersede=True) as outputs:
        outputs.path("b.txt").write_text("new")
    assert names(tmp_path) == [".bayestransport.json", "b.txt"]


def test_a_write_in_progress_is_not_swept_away(tmp_path):
    with replacing(tmp_path / "a.txt") as first:
        first.write_text("a")
        with replacing(tmp_path / "b.txt") as second:
            second.write_text("b")
    assert names(tmp_path) == ["a.txt", "b.txt"]


def test_saving_again_keeps_permissions_and_follows_a_link(tmp_path):
    real, link = tmp_path / ("x" * 248 + ".nc"), tmp_path / "link.nc"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real.name)
    harbor_fit().save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, bt.load(real).seed) == (True, 0o600, 1)


def test_a_second_run_keeps_permissions(tmp_path):
    def run():
        with publishing(tmp_path, [], expected=[], supersede=True) as outputs:
            outputs.path("a.txt").write_text("a")

    run()
    (tmp_path / "a.txt").chmod(0o600)
    run()
    assert (tmp_path / "a.txt").stat().st_mode & 0o777 == 0o600


def test_reports_from_threads_are_identical_and_leave_matplotlib_alone(tmp_path):
    fit = bt.fit(harbor_fit().model, seed=1, draws=100, progress=False)
    result, before = bt.transport(fit, ridge()), matplotlib.rcParams["svg.fonttype"]

    def page(number):
        bt.write_report(result, tmp_path / f"{number}.html", sensitivity=False)
        return (tmp_path / f"{number}.html").read_bytes()

    with ThreadPoolExecutor(2) as threads:
        assert len(set(threads.map(page, range(2)))) == 1
    assert matplotlib.rcParams["svg.fonttype"] == before
