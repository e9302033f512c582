"""Writing files whole or not at all, and naming contents by their hash."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def whole_file(path: Path, durable: bool = False) -> Iterator[Path]:
    """A scratch path that takes `path`'s place once the block succeeds. `durable` outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".part-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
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
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
