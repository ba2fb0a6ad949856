"""Writing a file so that it is either whole or untouched."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayestransport.core.errors import BayesTransportError

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only if the block succeeds."""
    final = Path(path).expanduser()
    scratch = final.with_name(f".{final.stem}.{secrets.token_hex(4)}{final.suffix}")
    try:
        scratch.touch()
        yield scratch
        scratch.replace(final)
    except OSError as error:
        raise BayesTransportError(
            f"Cannot write {str(final)!r}: {error.strerror or error}. "
            "Choose a path in a folder that exists and is writable."
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()
