"""Write this folder's three tables. Every policy in them is simulated.

A claim model was validated on an established book. A new book has younger drivers and more of them
in cities. Its first two half-years differ in that mix alone; in the last two, city drivers also
claim more often than they did.
"""

from pathlib import Path

import numpy as np
import pandas as pd

# The rise in city drivers' log odds of a claim, by half-year.
DRIFT = {"2024 H1": 0.0, "2024 H2": 0.0, "2025 H1": 0.4, "2025 H2": 0.8}


def policies(rng: np.random.Generator, size: int, newness: float, drift: float = 0) -> pd.DataFrame:
    """`newness` runs from 0 for the established book's mix to 1 for the new book's."""
    age = np.round(18 + 62 * rng.beta(2 - 0.5 * newness, 2 + newness, size)).astype(int)
    in_city = rng.random(size) < 0.3 + 0.3 * newness
    log_odds = -2.4 + 1.5 * np.exp(-(age - 18) / 15) + 0.7 * in_city
    claim = rng.random(size) < 1 / (1 + np.exp(-log_odds - drift * in_city))
    cost = np.round(rng.lognormal(7 + 0.3 * in_city, 0.9)).astype(int)
    return pd.DataFrame(
        {
            "age": age,
            "area": np.where(in_city, "city", "country"),
            "predicted": np.round(1 / (1 + np.exp(-log_odds)), 3),
            "claim": claim.astype(int),
            "cost": cost * claim,
        }
    )


def main(folder: Path) -> None:
    rng = np.random.default_rng(2024)
    periods = [
        policies(rng, 1200, (number + 1) / len(DRIFT), drift).assign(period=period)
        for number, (period, drift) in enumerate(DRIFT.items())
    ]
    tables = {
        "simulated_established_book": policies(rng, 5000, 0),
        "simulated_new_book": policies(rng, 2000, 1).drop(columns=["claim", "cost"]),
        "simulated_experience": pd.concat(periods).drop(columns="cost"),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
