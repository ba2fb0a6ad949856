"""The distributions that a prior may name, with PyMC's parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

type Values = dict[str, float]

INF = math.inf


@dataclass(frozen=True)
class Distribution:
    """`parameters` maps each name to PyMC's default, or to None where it is required."""

    parameters: dict[str, float | None]
    scipy: Callable[..., Any]
    support: Callable[[Values], tuple[float, float]] = lambda _: (-INF, INF)
    # Other spellings that PyMC accepts: the names used, and what they amount to.
    alternatives: dict[tuple[str, ...], Callable[..., Values]] = field(default_factory=dict)
    # Parameters that may be zero or negative.
    signed: tuple[str, ...] = ("mu", "lower", "upper", "c")


def _positive(_: Values) -> tuple[float, float]:
    return 0.0, INF


def _bounds(values: Values) -> tuple[float, float]:
    return values["lower"], values["upper"]


def _beta_from_moments(mu: float, sigma: float) -> Values:
    size = mu * (1 - mu) / sigma**2 - 1
    return {"alpha": mu * size, "beta": (1 - mu) * size}


def _inverse_gamma_from_moments(mu: float, sigma: float) -> Values:
    alpha = 2 + (mu / sigma) ** 2
    return {"alpha": alpha, "beta": mu * (alpha - 1)}


def _half_student_t(stats: Any, nu: float, sigma: float) -> Any:
    # SciPy has no half-t.
    class HalfT(stats.rv_continuous):  # type: ignore[misc]
        def _logpdf(self, x: Any) -> Any:
            return math.log(2) + stats.t.logpdf(x, nu)

        def _cdf(self, x: Any) -> Any:
            return 2 * stats.t.cdf(x, nu) - 1

        def _ppf(self, q: Any) -> Any:
            return stats.t.ppf((1 + q) / 2, nu)

    return HalfT(a=0)(scale=sigma)


_PRECISION: dict[tuple[str, ...], Callable[..., Values]] = {
    ("tau",): lambda tau: {"sigma": tau**-0.5}
}
_T_PRECISION: dict[tuple[str, ...], Callable[..., Values]] = {("lam",): _PRECISION["tau",]}

DISTRIBUTIONS = {
    "Normal": Distribution(
        {"mu": 0.0, "sigma": 1.0}, lambda s, mu, sigma: s.norm(mu, sigma), alternatives=_PRECISION
    ),
    "StudentT": Distribution(
        {"nu": None, "mu": 0.0, "sigma": 1.0},
        lambda s, nu, mu, sigma: s.t(nu, mu, sigma),
        alternatives=_T_PRECISION,
    ),
    "Cauchy": Distribution(
        {"alpha": None, "beta": None},
        lambda s, alpha, beta: s.cauchy(alpha, beta),
        signed=("alpha",),
    ),
    "Laplace": Distribution({"mu": None, "b": None}, lambda s, mu, b: s.laplace(mu, b)),
    "Logistic": Distribution({"mu": 0.0, "s": 1.0}, lambda stats, mu, s: stats.logistic(mu, s)),
    "SkewNormal": Distribution(
        {"alpha": 1.0, "mu": 0.0, "sigma": 1.0},
        lambda s, alpha, mu, sigma: s.skewnorm(alpha, mu, sigma),
        alternatives=_PRECISION,
        signed=("alpha", "mu"),
    ),
    "TruncatedNormal": Distribution(
        {"mu": 0.0, "sigma": 1.0, "lower": -INF, "upper": INF},
        lambda s, mu, sigma, lower, upper: s.truncnorm(
            (lower - mu) / sigma, (upper - mu) / sigma, mu, sigma
        ),
        _bounds,
        _PRECISION,
    ),
    "Uniform": Distribution(
        {"lower": 0.0, "upper": 1.0},
        lambda s, lower, upper: s.uniform(lower, upper - lower),
        _bounds,
    ),
    "Triangular": Distribution(
        {"lower": 0.0, "c": 0.5, "upper": 1.0},
        lambda s, lower, c, upper: s.triang((c - lower) / (upper - lower), lower, upper - lower),
        _bounds,
    ),
    "Beta": Distribution(
        {"alpha": None, "beta": None},
        lambda s, alpha, beta: s.beta(alpha, beta),
        lambda _: (0.0, 1.0),
        {
            ("mu", "sigma"): _beta_from_moments,
            ("mu", "nu"): lambda mu, nu: {"alpha": mu * nu, "beta": (1 - mu) * nu},
        },
    ),
    "HalfNormal": Distribution(
        {"sigma": 1.0}, lambda s, sigma: s.halfnorm(scale=sigma), _positive, _PRECISION
    ),
    "HalfStudentT": Distribution(
        {"nu": None, "sigma": 1.0}, _half_student_t, _positive, _T_PRECISION
    ),
    "HalfCauchy": Distribution({"beta": None}, lambda s, beta: s.halfcauchy(scale=beta), _positive),
    "Exponential": Distribution(
        {"lam": 1.0},
        lambda s, lam: s.expon(scale=1 / lam),
        _positive,
        {("scale",): lambda scale: {"lam": 1 / scale}},
    ),
    "Gamma": Distribution(
        {"alpha": None, "beta": None},
        lambda s, alpha, beta: s.gamma(alpha, scale=1 / beta),
        _positive,
        {("mu", "sigma"): lambda mu, sigma: {"alpha": (mu / sigma) ** 2, "beta": mu / sigma**2}},
    ),
    "InverseGamma": Distribution(
        {"alpha": None, "beta": 1.0},
        lambda s, alpha, beta: s.invgamma(alpha, scale=beta),
        _positive,
        {("mu", "sigma"): _inverse_gamma_from_moments},
    ),
    "LogNormal": Distribution(
        {"mu": 0.0, "sigma": 1.0},
        lambda s, mu, sigma: s.lognorm(sigma, scale=math.exp(mu)),
        _positive,
        _PRECISION,
    ),
    "Weibull": Distribution(
        {"alpha": None, "beta": None},
        lambda s, alpha, beta: s.weibull_min(alpha, scale=beta),
        _positive,
    ),
}
