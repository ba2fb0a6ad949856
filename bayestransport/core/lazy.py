"""Values that are worked out when first read, because many callers never read them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from bayestransport.core.threads import one_blas_thread


@dataclass(frozen=True, eq=False)
class Lazy[T]:
    """`compute` must give the same whenever it is called, and be picklable."""

    compute: Callable[[], T]

    @cached_property
    @one_blas_thread()
    def value(self) -> T:
        return self.compute()


@dataclass(frozen=True, eq=False)
class LazyMapping[T](Mapping[str, T]):
    """Each key's entry is its value, or else a lazy mapping that will hold that key."""

    entries: Mapping[str, T | Lazy[Mapping[str, T]]]

    def __getitem__(self, key: str) -> T:
        entry = self.entries[key]
        return entry.value[key] if isinstance(entry, Lazy) else entry

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
