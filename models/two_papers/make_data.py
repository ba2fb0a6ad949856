"""Simulate two placebo-controlled trials, and keep only what their papers would print."""

from pathlib import Path

import numpy as np
import pandas as pd

# Each paper's drug, its log odds ratio in moderate disease, and its share with severe disease.
PAPERS = {"North": ("A", 1.4, 0.2), "South": ("B", 1.4, 0.8)}
# Severe disease lowers the log odds of response, and halves the effect of either drug.
SEVERE, SEVERE_EFFECT = -0.4, -0.7


def main(folder: Path) -> None:
    rng, rows = np.random.default_rng(1), []
    for study, (drug, effect, share) in PAPERS.items():
        for arm in ("placebo", drug):
            severe = rng.binomial(900, share)
            for is_severe, patients in enumerate((900 - severe, severe)):
                gain = (arm == drug) * (effect + SEVERE_EFFECT * is_severe)
                chance = 1 / (1 + np.exp(0.8 - SEVERE * is_severe - gain))
                disease = "severe" if is_severe else "moderate"
                rows.append((study, arm, disease, patients, rng.binomial(patients, chance)))
    columns = ["study", "arm", "disease", "patients", "responders"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "simulated_tables.csv", index=False)


if __name__ == "__main__":
    main(Path(__file__).parent)
