"""Stored files: netCDF that ArviZ opens, with a description in JSON beside the draws.

Reading one runs no code from it: only registered dataclasses are rebuilt, from plain values.
"""

import hashlib
import json
from dataclasses import MISSING, fields, is_dataclass
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayestransport import __version__
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.files import PathLike, replacing
from bayestransport.core.stored import STORED_CLASSES

FORMAT_VERSION = 1
_GROUP = "bayestransport"
_LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "formulaic", "pymc", "nutpie", "arviz")


def versions() -> dict[str, str]:
    return {"bayestransport": __version__} | {name: metadata.version(name) for name in _LIBRARIES}


def write(subject: Any, tree: xr.DataTree, path: PathLike) -> None:
    """Store a Fit or a Result, with `tree` as the groups that ArviZ reads."""
    arrays: list[np.ndarray] = []
    text = json.dumps(_encode(subject, arrays))
    # One variable per type keeps a file with hundreds of small arrays quick to open.
    packed = {kind: _concatenated(arrays, kind) for kind in _KINDS}
    tree = tree.copy()
    tree[_GROUP] = xr.Dataset(
        {kind: (f"{kind}_position", values) for kind, values in packed.items()},
        attrs={"description": text, "checksum": _checksum(text, packed)},
    )
    tree.attrs |= {
        "format_version": FORMAT_VERSION,
        "versions": json.dumps(versions()),
        "warnings": json.dumps(subject.warnings),
    }
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def read(path: PathLike) -> Any:
    """What `write` stored."""
    shown = f"path={str(path)!r}"
    if not Path(path).expanduser().is_file():
        raise BayesTransportError(f"{shown} is not a file. Give the path of a saved fit or result.")
    damaged = (
        f"{shown} is damaged, or was not written by save(). Restore it from a copy, or fit again."
    )
    try:
        with xr.open_dataset(Path(path).expanduser(), engine="h5netcdf", phony_dims="sort") as root:
            version = int(root.attrs["format_version"])
        if version > FORMAT_VERSION:
            raise BayesTransportError(
                f"{shown} has format {version}, which is newer than this release reads "
                f"({FORMAT_VERSION}). Upgrade bayestransport."
            )
        group = xr.load_dataset(Path(path).expanduser(), engine="h5netcdf", group=_GROUP)
        text, packed = group.attrs["description"], {kind: group[kind].to_numpy() for kind in _KINDS}
        if _checksum(text, packed) != group.attrs["checksum"]:
            raise BayesTransportError(damaged)
        return _decode(json.loads(text), packed)
    except BayesTransportError:
        raise
    except Exception as error:  # HDF5 and a foreign description can fail in any way
        raise BayesTransportError(damaged) from error


_KINDS = {"floats": np.float64, "integers": np.int64}


def _kind(array: np.ndarray) -> str:
    return "floats" if array.dtype.kind == "f" else "integers"


def _concatenated(arrays: list[np.ndarray], kind: str) -> np.ndarray:
    own = [array.ravel() for array in arrays if _kind(array) == kind]
    return np.concatenate([*own, [0]], dtype=_KINDS[kind], casting="unsafe")


def _checksum(text: str, packed: dict[str, np.ndarray]) -> str:
    hashed = hashlib.sha256(text.encode())
    for values in packed.values():
        hashed.update(np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("<")).data)
    return hashed.hexdigest()


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON in which every object is tagged. Numeric arrays are appended to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float | bool):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"is": "tuple", "items": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"is": "dict", "items": _encode([list(item) for item in value.items()], arrays)}
    if isinstance(value, np.ndarray):
        return _encode_array(value, arrays)
    if isinstance(value, pd.DataFrame):
        index = value.index.to_frame(index=False)
        plain = value.index.equals(pd.RangeIndex(len(value))) and value.index.name is None
        levels = (
            []
            if plain
            else [
                [n, _encode_column(c, arrays)]
                for n, (_, c) in zip(value.index.names, index.items(), strict=True)
            ]
        )
        columns = [
            [_encode(name, arrays), _encode_column(column, arrays)]
            for name, column in value.items()
        ]
        return {
            "is": "table",
            "rows": len(value),
            "index": levels,
            "columns": columns,
            "attrs": _encode(value.attrs, arrays),
        }
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        parts = _encode([matrix.data, matrix.indices, matrix.indptr], arrays)
        return {"is": "sparse", "shape": [int(n) for n in matrix.shape], "parts": parts}
    tag = next((tag for tag, cls in STORED_CLASSES.items() if cls is type(value)), None)
    if tag is None or not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} is not registered with @stored")
    kept = [item.name for item in fields(value) if item.metadata.get("stored", True)]
    return {
        "is": "object",
        "tag": tag,
        "fields": {n: _encode(getattr(value, n), arrays) for n in kept},
    }


def _encode_array(array: np.ndarray, arrays: list[np.ndarray]) -> Any:
    if array.dtype.kind not in "biuf":
        return {
            "is": "labels",
            "items": _encode([None if pd.isna(v) else v for v in array.tolist()], arrays),
        }
    if not any(other is array for other in arrays):
        arrays.append(array)
    before = takewhile(lambda other: other is not array, arrays)
    start = sum(other.size for other in before if _kind(other) == _kind(array))
    return {
        "is": "array",
        "in": _kind(array),
        "start": start,
        "shape": array.shape,
        "type": array.dtype.name,
    }


def _encode_column(column: pd.Series, arrays: list[np.ndarray]) -> Any:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return _encode_array(column.to_numpy(), arrays)
    levels = _encode(column.cat.categories.tolist(), arrays)
    return {
        "is": "factor",
        "levels": levels,
        "codes": _encode_array(column.cat.codes.to_numpy(), arrays),
    }


def _decode(node: Any, packed: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [_decode(item, packed) for item in node]
    if not isinstance(node, dict):
        return node
    if node["is"] == "object":
        return _rebuild(
            STORED_CLASSES[node["tag"]], {n: _decode(v, packed) for n, v in node["fields"].items()}
        )
    part = {key: _decode(value, packed) for key, value in node.items()}
    match part["is"]:
        case "tuple":
            return tuple(part["items"])
        case "dict":
            return dict(part["items"])
        case "labels":
            return np.array(part["items"], dtype=object)
        case "array":
            values = packed[part["in"]][part["start"] :][: int(np.prod(part["shape"]))]
            return values.reshape(part["shape"]).astype(part["type"], copy=False)
        case "factor":
            return pd.Categorical.from_codes(part["codes"], pd.Index(part["levels"]))
        case "sparse":
            from scipy import sparse

            matrix = sparse.csr_array(tuple(part["parts"]), shape=tuple(part["shape"]))
            matrix.check_format(full_check=True)
            return matrix
    table = pd.DataFrame(dict(part["columns"]), index=pd.RangeIndex(part["rows"]))
    table.attrs = part["attrs"]
    if part["index"]:
        names, levels = zip(*part["index"], strict=True)
        index = pd.MultiIndex.from_arrays(levels, names=names)
        table.index = index if len(names) > 1 else index.get_level_values(0)
    return table


def _rebuild(cls: Any, values: dict[str, Any]) -> Any:
    """An instance with these fields. One that the file lacks takes its default."""
    instance = object.__new__(cls)
    item: Any
    for item in fields(cls):
        if item.name in values:
            value = values[item.name]
        else:
            value = item.default_factory() if item.default is MISSING else item.default
        object.__setattr__(instance, item.name, value)
    return instance
