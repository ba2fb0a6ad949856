"""Values and shares as messages and tables write them."""


def number(value: float) -> str:
    """A covariate's value as a reader would write it."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(share: float) -> str:
    """A share of the target, which reads as none only if it is."""
    return "under 0.1%" if 1e-12 < share < 0.0005 else f"{max(share, 0.0):.1%}"
