"""The register of the classes that a stored file may hold."""

from collections.abc import Callable

STORED_CLASSES: dict[str, type] = {}


def stored[T: type](tag: str) -> Callable[[T], T]:
    """Let a frozen dataclass be saved under `tag`.

    The tag and the field names are part of the file format. Fields may hold JSON values, tuples,
    dicts, NumPy arrays, SciPy sparse arrays, DataFrames and other stored classes. A field whose
    metadata has `"stored": False` is left out, and needs a default.
    """

    def register(cls: T) -> T:
        STORED_CLASSES[tag] = cls
        return cls

    return register
