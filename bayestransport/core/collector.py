"""Pausing the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# A large import makes more objects than this, and so does Python's own start.
_MANY = 3000


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and compiling make many objects and no garbage, and collecting slows them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """What a large import makes is there to stay, so it goes straight to the oldest generation."""
    with collector_paused():
        before = gc.get_count()[0]
        yield
        # A program that has frozen its objects keeps them so.
        if gc.get_count()[0] - before > _MANY > gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
