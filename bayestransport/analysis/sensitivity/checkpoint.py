"""The finished scenarios of a study, keyed by their content, in memory and in a JSON file."""

import hashlib
import json
import time
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bayestransport.core.errors import BayesTransportError
from bayestransport.core.files import PathLike, replacing

_FORMAT = "bayestransport prior_sensitivity 1"


def content_key(*parts: Any) -> str:
    """A hash of exact values, which is the same in every process."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        if is_dataclass(value):
            return [type(value).__name__, vars(value)]
        return value.item() if isinstance(value, np.generic) else repr(value)

    return hashlib.sha256(json.dumps(parts, default=plain, sort_keys=True).encode()).hexdigest()[
        :24
    ]


class Checkpoint:
    """`finished` maps a key to a scenario's rows. Those of other studies in the file are kept."""

    def __init__(self, path: PathLike | None, finished: dict[str, Any]) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.finished, self._due = finished, 0.0
        if self.path is not None and self.path.exists():
            try:
                finished |= json.loads(self.path.read_text(encoding="utf-8"))[_FORMAT]
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise BayesTransportError(
                    f"checkpoint={str(path)!r} is not a checkpoint of prior_sensitivity, so it was "
                    "left as it is. Give another path."
                ) from error
        self.save()  # a path that cannot be written fails before the work, not after it

    def add(self, rows: dict[str, Any]) -> None:
        self.finished |= rows
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if self.path is None:
            return
        start = time.monotonic()
        with replacing(self.path) as scratch:
            scratch.write_text(json.dumps({_FORMAT: self.finished}), encoding="utf-8")
        # However large the file grows, writing it takes at most a tenth of the time.
        self._due = start + 10 * (time.monotonic() - start)
