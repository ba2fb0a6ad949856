import gc
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
# What is printed must not depend on how busy the machine is.
os.environ["BAYESTRANSPORT_PROGRESS"] = "0"


def pytest_collection(session):
    gc.disable()
    # Each process keeps to a core of its own. tests/core/test_threads.py covers the use of several.
    worker = getattr(session.config, "workerinput", None)
    if worker and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker["workerid"].removeprefix("gw")) % len(cores)]})


def pytest_collection_finish():
    # Each full collection would otherwise walk the million objects that the imports made.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and answer keys, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the outside data in ../shared are absent")
    return SHARED
