"""Tables from DataFrames and files, read whole or in batches."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayestransport.core.arrays import slices
from bayestransport.core.errors import BayesTransportError, listing, nearest
from bayestransport.tables.columns import matching_columns
from bayestransport.tables.readers import READERS
from bayestransport.tables.sheets import name_columns
from bayestransport.tables.workbooks import WORKBOOKS, read_workbook

type TableLike = pd.DataFrame | str | os.PathLike[str]

_PARQUET = (".parquet", ".pq")
# What pandas.read_sas makes of a zero in a transport file.
_SAS_ZERO = 16.0**-65


class Table(ABC):
    """Rows that can be read by column. Made by `open_table`.

    Attributes
    ----------
    name
        The file's name without its suffix, or None for a table given in memory.
    """

    columns: tuple[str, ...]
    name: str | None
    rows: int

    @abstractmethod
    def read(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """All rows of the named columns, or of every column. Unknown names are left out."""

    @abstractmethod
    def batches(
        self, columns: Iterable[str] | None = None, size: int = 65536
    ) -> Iterator[pd.DataFrame]:
        """The same, at most `size` rows at a time, indexed by position in the whole table."""

    def _select(self, columns: Iterable[str] | None) -> list[str]:
        if columns is None:
            return list(self.columns)
        found = (match for name in columns for match in matching_columns(self.columns, name))
        return list(dict.fromkeys(found))


class _LoadedTable(Table):
    def __init__(self, frame: pd.DataFrame, name: str | None) -> None:
        self._frame = frame
        self.columns = tuple(frame.columns)
        self.name = name
        self.rows = len(frame)

    def read(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        return self._frame[self._select(columns)]

    def batches(
        self, columns: Iterable[str] | None = None, size: int = 65536
    ) -> Iterator[pd.DataFrame]:
        frame = self.read(columns)
        return (frame.iloc[rows] for rows in slices(self.rows, size))


class _ParquetTable(Table):
    """A Parquet file, or a folder of them, that stays on disk."""

    def __init__(self, path: Path, origin: str) -> None:
        from pyarrow import dataset

        self._path = path.resolve()
        self._origin = origin
        _refuse_delta_lake(self._path, origin)
        self._stamp = self._current_stamp()
        with _reading(origin):
            schema = _parquet_schema(self._path)
            self._files = dataset.dataset(self._path, schema, "parquet", partitioning="hive")
            self.rows = self._files.count_rows()
        self.columns = tuple(name for name in schema.names if not name.startswith("__index_level_"))
        self.name = path.stem

    def read(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        self._require_unchanged()
        with _reading(self._origin):
            frame = _from_arrow(self._files.to_table(columns=self._select(columns)), 0)
        pa.default_memory_pool().release_unused()  # or Arrow keeps twice the table's size
        self._require_unchanged()
        return frame

    def batches(
        self, columns: Iterable[str] | None = None, size: int = 65536
    ) -> Iterator[pd.DataFrame]:
        self._require_unchanged()
        names, start = self._select(columns), 0
        with _reading(self._origin):
            for part in self._files.get_fragments():
                for batch in self._part_batches(part, names, size):
                    yield _from_arrow(batch, start)
                    start += batch.num_rows
        self._require_unchanged()

    def _part_batches(self, part: Any, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        """One file's rows. The dataset's own scanner reads ahead without bound, so is not used."""
        from pyarrow import dataset, parquet

        from_folders = dataset.get_partition_keys(part.partition_expression)
        schema = pa.schema([self._files.schema.field(name) for name in names])
        with parquet.ParquetFile(part.path, buffer_size=2**20, pre_buffer=False) as file:
            stored = [name for name in names if name in file.schema_arrow.names]
            for batch in file.iter_batches(size, columns=stored, use_threads=False):
                arrays = [
                    batch[name]
                    if name in stored
                    else pa.repeat(from_folders.get(name), batch.num_rows)
                    for name in names
                ]
                yield pa.record_batch(arrays, names=names).cast(schema) if names else batch

    def _current_stamp(self) -> list[tuple[Path, int, int]]:
        paths = sorted(self._path.rglob("[!._]*")) if self._path.is_dir() else [self._path]
        return [(p, p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.is_file()]

    def _require_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise BayesTransportError(
                f"{self._origin} has changed or gone since it was opened. Open it again, by "
                "making the target anew."
            )


def _refuse_delta_lake(path: Path, origin: str) -> None:
    if not path.is_dir():
        return
    above = (folder / "_delta_log" for folder in path.parents)
    if any(log.is_dir() for log in (*above, *path.rglob("_delta_log"))):
        raise BayesTransportError(
            f"{origin} is part of a Delta Lake table, whose files include rows that were since "
            "replaced or deleted. Pass deltalake.DeltaTable(path).to_pandas(), or export the table "
            "as plain Parquet."
        )


def _parquet_schema(path: Path) -> pa.Schema:
    """The columns of all the files and their folders. pyarrow would take the first file's."""
    from pyarrow import dataset, fs

    parts = dataset.dataset(path, pa.schema([]), "parquet")
    files = [part.physical_schema for part in parts.get_fragments()]
    options = dataset.FileSystemFactoryOptions(str(path), dataset.HivePartitioning.discover())
    *_, folders = dataset.FileSystemDatasetFactory(
        fs.LocalFileSystem(), parts.files, parts.format, options
    ).inspect_schemas()
    # A column stays a dictionary only if every file has it so.
    plain = {f.name for schema in files for f in schema if not pa.types.is_dictionary(f.type)}

    def decoded(field: pa.Field) -> pa.Field:
        is_mixed = field.name in plain and pa.types.is_dictionary(field.type)
        return field.with_type(field.type.value_type) if is_mixed else field

    schemas = [pa.schema([]), *(pa.schema(map(decoded, schema)) for schema in files)]
    stored = pa.unify_schemas(schemas, promote_options="permissive")
    return pa.schema([*stored, *(field for field in folders if field.name not in stored.names)])


def open_table(source: TableLike, *, argument: str = "data") -> Table:
    """Open a DataFrame, a dict of columns, a list of records or a file.

    Parquet stays on disk. Anything else is read now, and later changes to it have no effect.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        origin = f"{argument}={os.fspath(source)!r}"
        table = _open_file(source, origin)
    else:
        origin = argument
        table = _LoadedTable(_own_frame(source, argument), None)
    if not table.rows:
        raise BayesTransportError(f"{origin} has no rows. It needs a header and data below it.")
    return table


def read_table(
    source: TableLike, *, argument: str = "data", columns: Iterable[str] | None = None
) -> pd.DataFrame:
    """A table as a new DataFrame, with only those of `columns` that it has if they are given."""
    return open_table(source, argument=argument).read(columns)


def digest(frame: pd.DataFrame) -> str:
    """A short hash of a table's column names and values, in order."""
    hashed = hashlib.sha256(repr((list(frame.columns), len(frame))).encode())
    for _, column in frame.items():
        values = column.astype(str) if column.dtype == object else column
        hashed.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
    return hashed.hexdigest()[:16]


def _open_file(source: str | os.PathLike[str], origin: str) -> Table:
    path = Path(os.path.expanduser(source))
    book, _, sheet = path.name.partition("#")
    if sheet and book.lower().endswith(WORKBOOKS) and path.with_name(book).is_file():
        with _reading(origin):
            return _LoadedTable(read_workbook(path.with_name(book), origin, sheet), sheet)
    if not os.path.exists(path):
        match = nearest(path.name, os.listdir(path.parent)) if os.path.isdir(path.parent) else None
        hint = f"Did you mean {match!r}?" if match else "Give a DataFrame or a local file's path."
        raise BayesTransportError(f"{origin} does not exist. {hint}")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _PARQUET:
        return _ParquetTable(path, origin)
    if suffix not in READERS:
        raise BayesTransportError(
            f"{origin} is not a kind of file that can be read. Save it as one of "
            f"{listing([*READERS, *_PARQUET], most=20)}, or pass a DataFrame."
        )
    with _reading(origin):
        return _LoadedTable(READERS[suffix](path, origin), path.stem)


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except (BayesTransportError, MemoryError, Warning):
        raise
    except Exception as error:  # The readers share no base class for a damaged file.
        raise BayesTransportError(
            f"{origin} could not be read ({error}). Check that it is complete, that you may open "
            "it and that its suffix matches its contents, or save it again."
        ) from error


def _from_arrow(data: "pa.Table | pa.RecordBatch", start: int) -> pd.DataFrame:
    frame = data.to_pandas(ignore_metadata=True, date_as_object=False)
    frame.index = pd.RangeIndex(start, start + data.num_rows)
    return frame


def _own_frame(source: object, argument: str) -> pd.DataFrame:
    """A copy with distinct text headers and a fresh index. A named index becomes columns."""
    if isinstance(source, Mapping | list | tuple):
        try:
            source = pd.DataFrame(source)
        except (TypeError, ValueError) as error:
            raise BayesTransportError(
                f"{argument} is not a table ({error}). Give a list of equal length per column."
            ) from error
    elif hasattr(source, "to_pandas") and hasattr(source, "columns"):
        source = source.to_pandas()
    if not isinstance(source, pd.DataFrame):
        raise BayesTransportError(
            f"{argument} must be a DataFrame or the path of a file, not a value of type "
            f"{type(source).__name__}."
        )
    if source.columns.nlevels > 1:
        raise BayesTransportError(
            f"{argument} has {source.columns.nlevels} rows of column names. Give each column one."
        )
    named = [name for name in source.index.names if name is not None and name not in source]
    frame = (source.reset_index(named) if named else source).reset_index(drop=True)
    columns = name_columns(frame.columns, [column for _, column in frame.items()])
    for name, column in columns.items():
        if column.dtype == "float64" and (zeros := column == _SAS_ZERO).any():
            columns[name] = column.mask(zeros, 0.0)
    frame = pd.DataFrame(columns, index=frame.index, copy=True)
    frame.attrs = source.attrs
    return frame
