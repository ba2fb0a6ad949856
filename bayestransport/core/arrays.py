"""Array types, and the operations that let one formula serve NumPy and PyTensor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Tensor = Any  # a NumPy array or a PyTensor variable
type Elementwise = Callable[[Tensor], Tensor]

# Numbers in one working array: small enough to stay in the processor's cache.
CHUNK = 131_072
# Once glibc has freed a block this large, it reuses smaller ones. Until then it returns each
# working array to the system, and page faults take a third of the time.
np.empty(16 * CHUNK)
# Past this, exp(x) - 1 and log(1 + x) keep 13 digits.
_NEAR_ZERO, _MANY = 1e-3, 2048
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


@dataclass(frozen=True)
class Ops:
    """The functions that NumPy and PyTensor do not spell alike."""

    exp: Elementwise
    expm1: Elementwise
    log: Elementwise
    log1p: Elementwise
    sqrt: Elementwise
    tanh: Elementwise
    sigmoid: Elementwise
    softplus: Elementwise
    normal_cdf: Elementwise
    log_normal_cdf: Elementwise
    gammaln: Elementwise
    stack: Callable[..., Tensor]
    concatenate: Callable[..., Tensor]


def _special(name: str) -> Elementwise:
    def call(x: Tensor) -> Tensor:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return call


def _sigmoid(x: Tensor) -> Tensor:
    # Several times faster than scipy's expit, because NumPy's exp is vectorized.
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def _mended_near_zero(plain: Elementwise, careful: Elementwise) -> Elementwise:
    """NumPy's expm1 and log1p take twice as long as exp and log, and matter only near zero."""

    def call(x: Tensor) -> Tensor:
        if np.size(x) < _MANY or x.dtype != float:
            return careful(x)
        found, is_near = plain(x), np.abs(x) < _NEAR_ZERO
        if is_near.any():
            found[is_near] = careful(x[is_near])
        return found

    return call


_expm1 = _mended_near_zero(lambda x: np.exp(x) - 1, np.expm1)
_log1p = _mended_near_zero(lambda x: np.log(1 + x), np.log1p)


def _softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0) + _log1p(np.exp(-np.abs(x)))


def _gammaln(x: Tensor) -> Tensor:
    """Stirling's series a few steps above x, good to 2e-13 in 64 bits and to rounding in 32.

    Importing SciPy's takes as long as a fit, and it is no quicker in 32 bits.
    """
    steps, terms = (3, 3) if np.asarray(x).dtype == np.float32 else (8, 5)
    with np.errstate(all="ignore"):
        z = x + float(steps)
        square, series, below = 1 / (z * z), _STIRLING[terms - 1], x * 1.0
        for term in reversed(_STIRLING[: terms - 1]):
            series = series * square + term
        for step in range(1, steps):
            below = below * (x + step)
        return (z - 0.5) * np.log(z) - z - np.log(below) + series / z + math.log(2 * math.pi) / 2


NUMPY = Ops(
    exp=np.exp,
    expm1=_expm1,
    log=np.log,
    log1p=_log1p,
    sqrt=np.sqrt,
    tanh=np.tanh,
    sigmoid=_sigmoid,
    softplus=_softplus,
    normal_cdf=_special("ndtr"),
    log_normal_cdf=_special("log_ndtr"),
    gammaln=_gammaln,
    stack=np.stack,
    concatenate=np.concatenate,
)


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices that cover `range(length)`."""
    step = max(1, step)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
