"""The logit job in Bambi under several priors for the modifiers. Arguments: FOLDER WIDTH...

The settings are those of run_bambi.py, with 2,000 draws where bayestransport takes 4,000. A short
first fit, which is not timed, fills the caches.
"""

import json
import sys
import time
from pathlib import Path

import bambi as bmb
import pandas as pd
from run_bambi import sample


def refit(trial: pd.DataFrame, target: pd.DataFrame, width: float, draws: int) -> dict[str, float]:
    start = time.perf_counter()
    priors = {f"arm:{name}": bmb.Prior("Normal", mu=0, sigma=width) for name in target}
    formula = f"y ~ arm * ({' + '.join(target)})"
    model = bmb.Model(formula, trial, family="bernoulli", priors=priors)
    idata = sample(model, draws)
    fitted = time.perf_counter()
    one, zero = (
        float(
            model.predict(idata, data=target.assign(arm=arm), inplace=False)["posterior"][
                "p"
            ].mean()
        )
        for arm in (0.5, -0.5)
    )
    seconds = {"fit": fitted - start, "whole": time.perf_counter() - start}
    return {"width": width, "effect": one - zero} | seconds


def main(folder: Path, widths: list[float]) -> None:
    trial, target = pd.read_csv(folder / "trial.csv"), pd.read_csv(folder / "target.csv")
    trial["arm"] -= 0.5
    refit(trial, target, 1.0, 50)
    print(json.dumps([refit(trial, target, width, 1000) for width in widths]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [float(width) for width in sys.argv[2:]])
