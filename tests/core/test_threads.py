import os
import subprocess
import sys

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
