import gc
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
# What is printed must not depend on how busy the machine is.
os.environ["BAYESTRANSPORT_PROGRESS"] = "0"


def pytest_collection_finish():
    # Each full collection would otherwise walk the million objects that the imports made.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and answer keys, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the outside data in ../shared are absent")
    return SHARED
