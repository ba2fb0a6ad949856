"""Time a study of 50 model priors against Bambi refits, and a delta grid against `transport`.

    python benchmarks/sensitivity.py [--bambi PYTHON] [--refits 3]

Both tools are timed after their imports and a first fit, in one process each. Bambi's time for 50
priors is 50 times the mean of the refits that are timed.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from jobs import JOBS

import bayestransport as bt

# From a prior that flattens the modifiers to one that leaves them free.
WIDTHS = np.geomspace(0.02, 5, 50)
GOAL = 30


def timed(call):
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def time_bambi(python: str, refits: int) -> list[dict[str, float]]:
    widths = WIDTHS[np.linspace(0, len(WIDTHS) - 1, refits).astype(int)]
    script = Path(__file__).parent / "contenders" / "refit_bambi.py"
    with tempfile.TemporaryDirectory() as folder:
        command = [python, script, JOBS[3].write(Path(folder)), *map(str, widths)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bambi", help="a Python that has Bambi; without it, no comparison")
    parser.add_argument("--refits", type=int, default=3, help="Bambi refits to time")
    options = parser.parse_args()

    rows, people = JOBS[3].tables()
    model = bt.Model(bt.Trial(rows, outcome="y", treatment="arm"), modifiers=list(people))
    fit, target = bt.fit(model, seed=1), bt.Target.from_rows(people)
    result = bt.transport(fit, target, unmeasured=None)

    five, _ = timed(lambda: [bt.transport(fit, target) for _ in range(5)])
    print(f"Five transport calls: {five:.2f} s")
    for name, call in {
        "tipping_point": lambda: bt.tipping_point(result, threshold=0),
        "prior_sensitivity": lambda: bt.prior_sensitivity(
            result, unmeasured=np.linspace(-2, 2, 1000), progress=False
        ),
    }.items():
        seconds, _ = timed(call)
        print(f"1,000 deltas by {name}: {seconds:.2f} s ({'met' if seconds < five else 'missed'})")

    grid = {"modifiers": [bt.Prior("Normal", sigma=width) for width in WIDTHS]}
    ours, table = timed(lambda: bt.prior_sensitivity(result, priors=grid, progress=False))
    print(f"50 model priors: {ours:.1f} s, {table['method'].iloc[1:].value_counts().to_dict()}")
    if not options.bambi:
        return
    refits = time_bambi(options.bambi, options.refits)
    for refit in refits:
        effect = table["effect"].iloc[1 + np.abs(WIDTHS - refit["width"]).argmin()]
        print(f"Prior SD {refit['width']:.3g}: Bambi {refit['effect']:.4f}, ours {effect:.4f}")
    for key, what in (("whole", "refit and standardize"), ("fit", "refit alone")):
        theirs = len(WIDTHS) * statistics.mean(refit[key] for refit in refits)
        print(
            f"Bambi, {what}: {theirs:.0f} s for 50, from {len(refits)} timed. "
            f"Ratio {theirs / ours:.0f} (goal {GOAL})"
        )


if __name__ == "__main__":
    main()
