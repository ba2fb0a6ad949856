"""The tail probability behind the tests by which a model chooses part of its own structure."""

from statistics import NormalDist


def chi_squared_tail(statistic: float, freedom: int) -> float:
    """Wilson and Hilferty's approximation. Importing SciPy's would add a fifth to a whole run."""
    if freedom < 1:
        return 1.0
    variance = 2 / (9 * freedom)
    return NormalDist().cdf((1 - variance - (statistic / freedom) ** (1 / 3)) / variance**0.5)
