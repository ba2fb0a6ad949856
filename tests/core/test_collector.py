import subprocess
import sys

SCRIPT = """
import gc, weakref

class Loop:
    def __init__(self):
        self.me = self

{before}
frozen = gc.get_freeze_count()
import bayestransport as bt
lost = weakref.ref(Loop())
bt.fit
{after}
"""


def run(before, after):
    script = SCRIPT.format(before=before, after=after)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert not done.returncode, done.stderr


def test_the_first_import_strands_no_garbage_and_later_calls_age_none():
    run(
        "",
        "assert gc.isenabled(); gc.collect(); assert lost() is None\n"
        "lost = weakref.ref(Loop()); bt.fit; gc.collect(0); assert lost() is None",
    )


def test_a_programs_own_settings_of_the_collector_are_kept():
    run(
        "gc.disable(); gc.freeze()",
        "assert not gc.isenabled() and gc.get_freeze_count() > frozen / 2",
    )
