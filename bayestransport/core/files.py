"""Writing a file so that it is either whole or untouched."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayestransport.core.errors import BayesTransportError

type PathLike = str | os.PathLike[str]

_SCRATCH = re.compile(r"\.bayestransport-\w{8}")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder in `parent`, where those that killed processes left are first removed."""
    for name in os.listdir(parent):
        if _SCRATCH.fullmatch(name):
            with suppress(OSError), _owning(parent / name):  # a live process still holds its lock
                pass
    with _owning(parent / f".bayestransport-{secrets.token_hex(4)}") as folder:
        folder.mkdir(mode=0o700)
        yield folder


@contextmanager
def _owning(folder: Path) -> Iterator[Path]:
    """Hold the folder's lock, which ends with the process, and remove the folder afterwards."""
    from filelock import FileLock

    path = folder.with_name(f"{folder.name}.lock")
    with FileLock(path, timeout=0):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                path.unlink()


def keep_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode and group of the file that it will replace, if there is one."""
    if old.exists():
        shutil.copymode(old, new)
        if (group := old.stat().st_gid) != new.stat().st_gid:
            with suppress(PermissionError):
                shutil.chown(new, group=group)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds."""
    final = Path(os.path.realpath(Path(path).expanduser()))
    try:
        if final.exists() and not final.is_file():
            raise OSError("it is not a plain file")
        with scratch_folder(final.parent) as folder:
            scratch = folder / final.name
            yield scratch
            with scratch.open("ab") as file:
                os.fsync(file.fileno())  # some disks only now say that they are full
            keep_permissions(final, scratch)
            scratch.replace(final)
    except OSError as error:
        raise BayesTransportError(
            f"Cannot write {str(path)!r}: {error.strerror or error}. Any earlier file is as it "
            "was. Choose a path in a folder that exists, is writable and has room."
        ) from error
