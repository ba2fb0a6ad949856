"""The roots of everything that the package raises or warns on purpose."""

import contextlib
import difflib
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

# A context manager that decorates a function adds a frame of its own.
_NOT_THE_USERS = (str(Path(__file__).parents[1]), contextlib.__file__.removesuffix(".py"))


class BayesTransportError(ValueError):
    """An input or a request that cannot be answered. The message names the cause and a remedy.

    Examples
    --------
    >>> import bayestransport as bt
    >>> try:
    ...     bt.Prior.between(3, 1)
    ... except bt.BayesTransportError as error:
    ...     print(error)
    A Normal prior cannot lie between 3 and 1. Give two numbers with -inf < lower < upper < inf.
    """


class BayesTransportWarning(UserWarning):
    """The answer stands, but something about it needs the user's attention.

    Examples
    --------
    >>> import warnings, bayestransport as bt
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", bt.BayesTransportWarning)  # stop at any warning
    ...     result = bt.example_result()
    >>> result.warnings
    ()
    """


def warn(message: str) -> str:
    """Warn at the user's own line, and return the message so that it can be kept."""
    warnings.warn(message, BayesTransportWarning, skip_file_prefixes=_NOT_THE_USERS)
    return message


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Do again what has warned once already."""
    with warnings.catch_warnings(action="ignore", category=BayesTransportWarning):
        yield


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote values for a message, cutting a long list short."""
    shown = [repr(value) for value in values]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return ", ".join(shown) or "none"


def nearest(name: object, choices: Iterable[object], cutoff: float = 0.6) -> str | None:
    """The choice that `name` most plausibly misspells, ignoring letter case."""
    folded = {str(choice).casefold(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def suggestion(name: object, choices: Iterable[object]) -> str:
    """The closing sentences of a message about an unknown name."""
    choices = list(choices)
    match = nearest(name, choices)
    hint = f"Did you mean {match!r}? " if match is not None else ""
    return f"{hint}Choose from: {listing(choices)}."


def require_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not one of the choices."""
    choices = list(choices)
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        raise BayesTransportError(
            f"{argument}={value!r} is not known. {suggestion(value, choices)}"
        )
