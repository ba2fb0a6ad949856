"""Outcome distributions and links. Each module with a `FAMILY` adds one family."""

import importlib
import pkgutil
from functools import cache

from bayestransport.core.errors import BayesTransportError, suggestion
from bayestransport.outcomes.base import Family


@cache
def all_families() -> dict[str, Family]:
    """Every family, by name."""
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return {module.FAMILY.name: module.FAMILY for module in modules if hasattr(module, "FAMILY")}


def find_family(name: object) -> Family:
    """The family that a user's name means, whatever its case or punctuation."""

    def letters(text: object) -> str:
        return "".join(filter(str.isalpha, str(text).casefold()))

    for family in all_families().values():
        if letters(name) in map(letters, (family.name, *family.aliases)):
            return family
    raise BayesTransportError(f"family={name!r} is not known. {suggestion(name, all_families())}")
