"""Finding files, writing them whole or not at all, and naming contents by their hash."""

import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.core.errors import UserError, unknown


def existing(path: str | os.PathLike[str]) -> Path:
    """The path of a file, or of a folder of Parquet parts. Any other is refused, with the nearest name."""
    path = Path(path).expanduser()
    if path.is_dir() and not parts_of(path):
        raise UserError(f"{str(path)!r} is a folder with no Parquet parts in it. Name a file.")
    if not path.is_file() and not path.is_dir():
        beside = [str(other) for other in path.parent.iterdir() if other.is_file()] if path.parent.is_dir() else []
        raise unknown("file", str(path), beside) if beside else UserError(f"There is no file {str(path)!r}.")
    return path


def parts_of(path: Path) -> list[Path]:
    """A file by itself, or a folder's Parquet parts with part.2 before part.10."""
    if not path.is_dir():
        return [path]
    parts = [part for part in path.rglob("*") if part.suffix.lower() in (".parquet", ".pq") and part.is_file()]
    visible = [part for part in parts if not any(name[0] in "._" for name in part.relative_to(path).parts)]
    return sorted(visible, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


@contextmanager
def whole_file(path: Path, durable: bool = False) -> Iterator[Path]:
    """A scratch path that takes `path`'s place once the block succeeds. `durable` outlasts a power cut.

    A link, a pipe or a device stays what it is, and is written through.
    """
    if path.exists() and not path.is_file():
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
            with Path(folder, path.name).open("rb") as finished, path.open("wb") as stream:
                shutil.copyfileobj(finished, stream)
        return
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".part-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):  # a private file stays private
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    with whole_file(path, durable) as scratch:
        scratch.write_bytes(content)


def hash_of(*pieces: Any) -> str:
    """A short hash of bytes, numeric arrays, and values with a stable `repr`."""
    hashed = hashlib.sha256()
    for piece in pieces:
        if hasattr(piece, "tobytes"):
            piece = piece.tobytes()
        content = piece if isinstance(piece, bytes) else repr(piece).encode()
        hashed.update(len(content).to_bytes(8))
        hashed.update(content)
    return hashed.hexdigest()[:24]


def hash_of_file(path: Path) -> str:
    """Of a file's bytes, or of those of a folder's Parquet parts."""
    if path.is_dir():
        return hash_of([(part.relative_to(path).as_posix(), hash_of_file(part)) for part in parts_of(path)])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
