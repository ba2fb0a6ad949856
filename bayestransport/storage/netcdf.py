"""Records as netCDF: a group for each, with its arrays as variables and the rest as JSON."""

import hashlib
import json
import re
import threading
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayestransport import __version__
from bayestransport.core.files import PathLike, replacing
from bayestransport.storage.format_1 import upgrade
from bayestransport.storage.plain import FormatError, Record, Records, require_names

FORMAT_VERSION = 2
_GROUP = "bayestransport"
_LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "formulaic", "pymc", "nutpie", "arviz")
# Their arrays are many and short.
_ALL_JSON = ("model", "support", "component")
# The netCDF library is not safe in several threads.
_ONE_AT_A_TIME = threading.Lock()
_VARIABLE_NAME = re.compile(r"[A-Za-z][\w -]{0,40}(?<! )", re.ASCII)


@cache
def versions() -> dict[str, str]:
    return {"bayestransport": __version__} | {name: metadata.version(name) for name in _LIBRARIES}


def write(records: Records, tree: xr.DataTree, path: PathLike) -> None:
    """Store the records beside `tree`, the groups that ArviZ reads."""
    tree = tree.copy()
    for name, record in records.items():
        variables: dict[str, Any] = {}
        text = json.dumps(_to_json(record, (), None if name in _ALL_JSON else variables))
        group = xr.Dataset(variables, attrs={"fields": text})
        tree[f"{_GROUP}/{name}"] = group.assign_attrs(checksum=_checksum(group))
    tree.attrs |= {"format_version": FORMAT_VERSION, "versions": json.dumps(versions())}
    # HDF5 crashes the process when a write to disk fails, so it writes to memory alone.
    with _ONE_AT_A_TIME:
        content = tree.to_netcdf(engine="netcdf4")
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def read(path: Path) -> Records:
    """A file's records, in the current format."""
    content = path.read_bytes()  # netCDF's own library takes some names for addresses
    with _ONE_AT_A_TIME:
        with xr.open_dataset(content, engine="netcdf4") as root:
            version = int(root.attrs["format_version"])
        if version > FORMAT_VERSION:
            raise FormatError(f"has format {version}, which is newer than {FORMAT_VERSION}")
        tree = xr.load_datatree(content, engine="netcdf4", group=_GROUP)
    if version == 1:
        return upgrade(tree.attrs, {str(name): v.to_numpy() for name, v in tree.data_vars.items()})
    return {name: _record_in(node.to_dataset()) for name, node in tree.children.items()}


def _record_in(group: xr.Dataset) -> Any:
    if _checksum(group) != group.attrs["checksum"]:
        raise ValueError("the checksum differs")
    return _from_json(json.loads(group.attrs["fields"]), group)


def _checksum(group: xr.Dataset) -> str:
    hashed = hashlib.sha256(group.attrs["fields"].encode())
    for name in sorted(group.variables, key=str):
        values = group[name].to_numpy()
        hashed.update(str(name).encode())
        hashed.update(np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("<")).data)
    return hashed.hexdigest()


def _to_json(value: Any, path: tuple[str, ...], variables: dict[str, Any] | None) -> Any:
    """Arrays are added to `variables`, named by the path of fields that leads to them."""
    if isinstance(value, Record):
        fields = {
            name: _to_json(field, (*path, name), None if name in _ALL_JSON else variables)
            for name, field in value.fields.items()
        }
        return {"record": value.kind} | fields
    if isinstance(value, tuple):
        return [_to_json(item, (*path, str(k)), variables) for k, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            "pairs": [
                [_to_json(key, path, None), _to_json(item, (*path, _step(key, k)), variables)]
                for k, (key, item) in enumerate(value.items())
            ]
        }
    if not isinstance(value, np.ndarray):
        return value
    if variables is None or not value.size:
        return {"values": value.ravel().tolist(), "shape": value.shape, "type": value.dtype.name}
    name = ".".join(path)
    if "columns" in path[:-1]:
        dims = [".".join([*path[: path.index("columns")], "row"])]
    else:
        dims = [f"axis_{axis}_of_{length}" for axis, length in enumerate(value.shape)]
    variables[name] = xr.Variable(dims, value)
    return {"variable": name}


def _step(key: Any, position: int) -> str:
    """A key in a variable's name, or its position where netCDF could not hold it."""
    return str(key) if isinstance(key, str) and _VARIABLE_NAME.fullmatch(key) else str(position)


def _from_json(node: Any, group: xr.Dataset) -> Any:
    if isinstance(node, list):
        return tuple(_from_json(item, group) for item in node)
    if not isinstance(node, dict):
        return node
    if "record" in node:
        fields = {name: _from_json(v, group) for name, v in node.items() if name != "record"}
        return Record(node["record"], fields)
    if "pairs" in node:
        return dict(_from_json(node["pairs"], group))
    if "variable" in node:
        return group[node["variable"]].to_numpy()
    require_names(node, ("values", "shape", "type"), "an array")
    if np.dtype(node["type"]).kind not in "biuf":
        raise FormatError(f"has an array of type {node['type']!r}")
    return np.array(node["values"], dtype=node["type"]).reshape(node["shape"])
