"""Using the cores: work is split into chunks here, and BLAS keeps to one thread.

The matrices are small, and BLAS's own threads wait for each other by spinning. With anything else
running, that made a fit five times slower. One thread also gives the same sums on any machine.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy  # noqa: F401  (its BLAS must be loaded to be found)
from threadpoolctl import ThreadpoolController

from bayestransport.core.progress import tracked

_MOST_THREADS = 8
_lock = threading.Lock()
# One entry for each caller inside `one_blas_thread`, which restores what that caller found.
_inside: list[Any] = []


@cache
def _blas(has_scipy: bool) -> Any:
    """The libraries now loaded. SciPy brings its own BLAS, so it keys the cache."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context or a decorator. It may be nested, and entered from several threads."""
    with _lock:
        _inside.append(_blas("scipy.linalg" in sys.modules).limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _inside.pop().restore_original_limits()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def in_threads[T, R](
    work: Callable[[T], R], items: Sequence[T], label: str = "Computing"
) -> list[R]:
    """Map NumPy work over the cores, in order. Ctrl-C drops what has not started."""
    if len(items) < 8 or (cores := usable_cores()) == 1:
        return [work(item) for item in tracked(items, label)]
    pool = ThreadPoolExecutor(min(cores, _MOST_THREADS))
    try:
        with one_blas_thread():
            futures = [pool.submit(work, item) for item in items]
            return [future.result() for future in tracked(futures, label)]
    finally:
        pool.shutdown(cancel_futures=True)
