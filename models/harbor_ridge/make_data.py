"""Write harbor.csv and ridge.csv. Every learner in them is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd


def main(folder: Path) -> None:
    rng = np.random.default_rng(1)
    prep = np.repeat(["less", "more"], [200, 800])
    arm = np.tile(["usual", "tutoring"], 500)
    # The noise is centred in each cell, so that the sample's effects are the true 10 and 2.
    noise = pd.Series(rng.normal(0, 3, 1000))
    noise -= noise.groupby([prep, arm]).transform("mean")
    effect = np.where(prep == "less", 10, 2) * (arm == "tutoring")
    score = np.where(prep == "less", 50, 65) + effect + noise
    tables = {
        "harbor": pd.DataFrame({"prep": prep, "arm": arm, "score": score.round(1)}),
        "ridge": pd.DataFrame({"prep": np.repeat(["less", "more"], [1400, 600])}),
    }
    for name, table in tables.items():
        shuffled = table.sample(frac=1, random_state=rng)
        shuffled.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
