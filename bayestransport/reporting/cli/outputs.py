"""Putting a command's files in a folder: all of them or none, and over nothing but our own."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bayestransport.core.errors import BayesTransportError
from bayestransport.core.files import keep_permissions, scratch_folder

# Each file that a command wrote in the folder, with its hash.
MANIFEST = ".bayestransport.json"


@dataclass(frozen=True)
class Outputs:
    """Files are written under `stage`, and `written` lists where they have gone."""

    folder: Path
    stage: Path
    written: list[Path] = field(default_factory=list)

    def path(self, name: str | Path) -> Path:
        path = self.stage / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@contextmanager
def publishing(
    folder: Path, inputs: Iterable[Path], *, expected: Iterable[str], supersede: bool
) -> Iterator[Outputs]:
    """Move what the block writes into `folder`, if the block succeeds.

    Parameters
    ----------
    expected
        Names known in advance, so that a clash is refused before the work and not after it.
    supersede
        Whether earlier outputs that are not written again are removed.
    """
    inputs = {path.resolve() for path in inputs}
    try:
        _plan(folder, expected, inputs, supersede)
        # A rename cannot cross file systems, and the next run must find what a killed one left.
        with _made(folder), scratch_folder(folder) as scratch:
            outputs = Outputs(folder, scratch / "new")
            yield outputs
            files = sorted(path for path in outputs.stage.rglob("*") if path.is_file())
            hashes = {path.relative_to(outputs.stage).as_posix(): _hash(path) for path in files}
            kept, retired = _plan(folder, hashes, inputs, supersede)
            outputs.path(MANIFEST).write_text(json.dumps(kept | hashes, indent=1), encoding="utf-8")
            _swap(outputs, [*retired, MANIFEST], [*hashes, MANIFEST], scratch)
            outputs.written.extend(folder / name for name in hashes)
    except OSError as error:
        raise BayesTransportError(
            f"Cannot write in {folder}: {error.strerror or error}. Give --out a writable folder."
        ) from error


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make the folder, and take it away again if nothing comes to be in it."""
    new = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _earlier(folder: Path) -> dict[str, str]:
    """The manifest's files that are still there. It cannot name one outside the folder."""
    if not (folder / MANIFEST).exists():
        return {}
    try:
        listed = json.loads((folder / MANIFEST).read_text(encoding="utf-8")).items()
    except (ValueError, AttributeError) as error:
        raise BayesTransportError(
            f"{folder / MANIFEST} is damaged, so earlier outputs cannot be told from your own "
            "files. Give --out another folder."
        ) from error
    return {
        name: digest
        for name, digest in listed
        if (folder / name).is_file() and (folder / name).resolve().is_relative_to(folder.resolve())
    }


def _plan(
    folder: Path, names: Iterable[str], inputs: set[Path], supersede: bool
) -> tuple[dict[str, str], list[str]]:
    """The earlier outputs that stay, and those that go."""
    earlier, names = _earlier(folder), list(names)
    stale = [name for name in earlier if supersede and (folder / name).resolve() not in inputs]
    retired = [
        name
        for name in dict.fromkeys([*names, *stale])
        if (folder / name).exists(follow_symlinks=False)
    ]
    for name in retired:
        path = folder / name
        if path.resolve() in inputs:
            why = "is one of the inputs"
        elif name not in earlier:
            why = "is not an earlier output"
        elif _hash(path) != earlier[name]:
            why = "has been edited since it was written"
        else:
            continue
        raise BayesTransportError(
            f"{path} {why}, so it was left alone and nothing was written. "
            "Move it, or give another --out."
        )
    return {name: earlier[name] for name in earlier if name not in retired}, retired


def _swap(outputs: Outputs, old: list[str], new: list[str], scratch: Path) -> None:
    folder, done = outputs.folder, []
    moves = [(folder / n, scratch / str(i)) for i, n in enumerate(old) if (folder / n).exists()]
    moves += [(outputs.stage / name, folder / name) for name in new]
    for name in new:
        keep_permissions(folder / name, outputs.stage / name)
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise
    for emptied in sorted({(folder / name).parent for name in old} - {folder}, reverse=True):
        if not any(emptied.iterdir()):
            emptied.rmdir()
