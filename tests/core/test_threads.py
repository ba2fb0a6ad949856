import os
import subprocess
import sys

import numpy as np
import pytest

import bayestransport as bt
from bayestransport.core import threads
from tests import simulate

PROGRAM = """
from threadpoolctl import threadpool_info
from bayestransport.core.threads import one_blas_thread

with one_blas_thread():
    pass
import scipy.linalg
with one_blas_thread():
    print({own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"} - {1})
"""


def test_a_blas_that_is_loaded_later_is_limited_too():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", PROGRAM]
    assert subprocess.check_output(command, env=environment, text=True).strip() == "set()"


@pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
def test_the_number_of_cores_changes_no_draw(monkeypatch):
    def answers(cores):
        monkeypatch.setattr(threads, "usable_cores", lambda: cores)
        trial = simulate.trial("poisson", simulate.trial_rows("poisson", 2000))
        fit = bt.fit(bt.Model(trial, modifiers=["x", "group"]), seed=1, draws=250)
        target = bt.Target.from_rows(simulate.trial_rows("poisson", 1200, seed=1)[["x", "group"]])
        pilot = simulate.trial("poisson", simulate.trial_rows("poisson", 100, seed=2))
        for options in (
            {"baseline": bt.Baseline(mean=1.5, se=0.1)},
            {"quantity": bt.Expected(bt.Layer(limit=3))},
            {"pilot": pilot},
        ):
            yield bt.transport(fit, target, **options).effect()

    for alone, shared in zip(list(answers(1)), list(answers(4)), strict=True):
        np.testing.assert_array_equal(alone, shared)
