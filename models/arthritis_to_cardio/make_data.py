"""Write this folder's two tables and print the true answers. Every patient is simulated."""

from pathlib import Path

import numpy as np
import pandas as pd

GRADES = ["low", "moderate", "high"]
LEVELS = {
    "Age": ["under 50", "50-70", "over 70"],
    "BaselineRisk": GRADES,
    "Comorbidities": GRADES,
    "ConcomitantMeds": ["none", "statins only", "multiple"],
    "InflammatoryActivity": GRADES,
}
TRIAL_MIX = [[0.4, 0.45, 0.15], [0.5, 0.35, 0.15], [0.5, 0.35, 0.15], [0.5, 0.3, 0.2]]
TARGET_MIX = [[0.1, 0.5, 0.4], [0.15, 0.4, 0.45], [0.2, 0.4, 0.4], [0.1, 0.45, 0.45]]


def patients(rng: np.random.Generator, size: int, mix: list[list[float]]) -> pd.DataFrame:
    """Each covariate as 0, 1 or 2. Inflammation arises in the same way in both populations."""
    age, baseline, illnesses, meds = (rng.choice(3, size, p=shares) for shares in mix)
    drive = 0.4 * age + 0.6 * baseline + 0.6 * illnesses - 0.3 * meds + rng.logistic(size=size)
    columns = [age, baseline, illnesses, meds, np.digitize(drive, [0.3, 2.0])]
    return pd.DataFrame(dict(zip(LEVELS, columns, strict=True)))


def risk(rows: pd.DataFrame, drug: np.ndarray | int) -> pd.Series:
    inflammation, meds = rows["InflammatoryActivity"], rows["ConcomitantMeds"]
    effect = -0.2 - 0.4 * inflammation + 0.1 * meds
    return 1 / (1 + np.exp(2.3 - 0.8 * inflammation + 0.2 * meds - drug * effect))


def main(folder: Path) -> None:
    rng = np.random.default_rng(1)
    trial, target = patients(rng, 6000, TRIAL_MIX), patients(rng, 3000, TARGET_MIX)
    drug = np.arange(len(trial)) % 2
    trial = trial.assign(
        Treatment=np.where(drug, "drug", "standard care"),
        Event=(rng.random(len(trial)) < risk(trial, drug)).astype(int),
    )
    target = target.drop(columns="InflammatoryActivity")
    for name, rows in {"simulated_trial": trial, "simulated_target": target}.items():
        named = {c: np.array(LEVELS[c])[rows[c]] for c in LEVELS if c in rows}
        counts = rows.assign(**named).value_counts().sort_index().rename("patients")
        counts.to_csv(folder / f"{name}.csv", lineterminator="\n")
    for name, mix in {"trial": TRIAL_MIX, "target": TARGET_MIX}.items():
        many = patients(rng, 500_000, mix)
        print(f"{name}: standard care {risk(many, 0).mean():.3f}, drug {risk(many, 1).mean():.3f}")


if __name__ == "__main__":
    main(Path(__file__).parent)
