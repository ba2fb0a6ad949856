"""TOML tables as calls of the Python API.

A table's keys and their types are read from the function's own signature, so that a new argument
reaches the analysis file by itself, and its checks and defaults are written only once.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic import BaseModel, Field, PlainValidator, TypeAdapter, ValidationInfo, create_model

import bayestransport
from bayestransport.core.errors import BayesTransportError, suggestion

type Reader = Callable[[Any, Any], Any]  # a TOML value and the file's context, to a Python value

_WORDS = {
    str: "text in quotes",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
    NoneType: "false for none",
}


@dataclass(frozen=True)
class Call:
    """A checked table. Nothing is read or computed until it is called."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    extras: dict[str, Any] = field(default_factory=dict)

    def __call__(self, *first: Any, **defaults: Any) -> Any:
        """Those of `defaults` that the function takes stand in for keys that were left out."""
        takes = inspect.signature(self.function).parameters
        defaults = {key: value for key, value in defaults.items() if key in takes}
        return self.function(*first, **defaults | built(self.arguments))


def built(value: Any) -> Any:
    """A value with every call in it made."""
    if isinstance(value, dict):
        return {key: built(item) for key, item in value.items()}
    return value() if isinstance(value, Call) else value


def toml_types(annotation: Any) -> set[type]:
    """The kinds of TOML value that an annotation admits.

    A class with no TOML form adds `object`.
    """
    if isinstance(annotation, TypeAliasType):
        return toml_types(annotation.__value__)
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return set().union(*map(toml_types, members))
    if origin is Literal:
        return set(map(type, members))
    if isinstance(origin, type) and issubclass(origin, Iterable):
        inner = set().union(*(toml_types(member) for member in members if member is not ...))
        return {dict if issubclass(origin, Mapping) else list} | (inner & {object})
    if annotation is Any:
        return set(_WORDS) - {NoneType}
    return {annotation if annotation in _WORDS else object}


def plain(annotation: Any) -> Reader:
    """A value of the annotated kind. TOML has no None, so `false` stands for it where it can."""
    kinds = toml_types(annotation)

    def read(value: Any, _: Any) -> Any:
        if type(value) in kinds or (type(value) is int and float in kinds):
            return value
        if value is False and NoneType in kinds:
            return None
        wanted = " or ".join(word for kind, word in _WORDS.items() if kind in kinds)
        raise BayesTransportError(f"{value!r} does not fit here. Give {wanted}.")

    return read


def _annotated(read: Reader) -> Any:
    def validate(value: Any, info: ValidationInfo) -> Any:
        return read(value, info.context)

    return Annotated[Any, PlainValidator(validate)]


def each(read: Reader, container: type = list) -> Reader:
    """A list of values, or with `dict` a table of them by name. A lone table is a list of one."""

    def read_all(value: Any, context: Any) -> Any:
        if container is list and not isinstance(value, list):
            return [read(value, context)]
        plain(container)(value, context)
        item = _annotated(read)
        adapter = TypeAdapter[Any](list[item] if container is list else dict[str, item])  # type: ignore[valid-type]
        return adapter.validate_python(value, context=context)

    return read_all


class Section:
    """Reads a table as a `Call`.

    Parameters
    ----------
    function
        A function, or a public name. A name is imported only if a file uses it.
    supplied
        The arguments that the command supplies. One that has a reader is an optional key too.
    keys
        The file's name for an argument, where that differs.
    readers
        For arguments that are not plain values. A key that is no argument goes in `Call.extras`.
    """

    def __init__(
        self,
        function: str | Callable[..., Any],
        /,
        supplied: Iterable[str] = (),
        keys: Mapping[str, str] | None = None,
        **readers: Reader,
    ) -> None:
        self._function, self.supplied = function, frozenset(supplied)
        self.keys, self.readers = keys or {}, readers

    @cached_property
    def function(self) -> Callable[..., Any]:
        name = self._function
        return attrgetter(name)(bayestransport) if isinstance(name, str) else name

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def model(self) -> type[BaseModel]:
        readers = {
            name: plain(parameter.annotation)
            for name, parameter in self.parameters.items()
            if name not in self.supplied and object not in toml_types(parameter.annotation)
        }
        required = [name for name, p in self.parameters.items() if p.default is p.empty]
        required = [name for name in required if name not in self.supplied]
        # Fields are prefixed, because an argument can share its name with a pydantic method.
        fields: dict[str, Any] = {
            f"key_{name}": (
                _annotated(read),
                Field(... if name in required else None, alias=self.keys.get(name, name)),
            )
            for name, read in (readers | self.readers).items()
        }
        return create_model("Section", **fields)

    @property
    def known(self) -> list[str]:
        return [str(item.alias) for item in self.model.model_fields.values()]

    def __call__(self, value: Any, context: Any) -> Call:
        require_keys(value, self.known)
        checked = self.model.model_validate(value, context=context)
        given = {
            name.removeprefix("key_"): item
            for name, item in checked
            if name in checked.model_fields_set
        }
        extras = {name: given.pop(name) for name in list(given) if name not in self.parameters}
        return Call(self.function, given, extras)

    def now(self, value: Any, context: Any) -> Any:
        """The call made at once, so that a refusal says where in the file it is."""
        return self(value, context)()


def require_keys(value: Any, known: list[str]) -> None:
    plain(dict)(value, None)
    for key in value:
        if key not in known:
            raise BayesTransportError(f"The key {key!r} is not known. {suggestion(key, known)}")


def table_of(**readers: Reader) -> Reader:
    """A table that is no call: each key is optional, and read in its own way."""
    section = Section(lambda: None, (), None, **readers)
    return lambda value, context: section(value, context).extras


def by_key(sections: Mapping[str, Section], otherwise: Section | None = None) -> Reader:
    """One of several calls, told apart by a key that only it has."""

    def read(value: Any, context: Any) -> Call:
        choices = [*sections.values(), *filter(None, [otherwise])]
        require_keys(value, list(dict.fromkeys(key for c in choices for key in c.known)))
        found = [key for key in sections if key in value]
        if len(found) > 1 or not (found or otherwise):
            raise BayesTransportError(f"Give just one of the keys {', '.join(sections)}.")
        return (sections[found[0]] if found else choices[-1])(value, context)

    return read
