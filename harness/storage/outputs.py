"""Where a command may write what the user asked for."""

import os
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from harness.core.errors import UserError

_OWN_FOLDERS = ("candidates", "mlruns", "mlartifacts", ".harness")
_OWN_FILES = ("harness.toml", "harness.*.toml", "mlflow.db*", "optuna.log*")


def output_path(root: Path, output: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> Path:
    """The path to write to. One of the workspace's own files, or of the `inputs` that are paths, is refused."""
    path = Path(output).expanduser()
    real = Path(os.path.realpath(path))
    read = [*_configured_files(root), *(Path(one).expanduser() for one in inputs if isinstance(one, str | os.PathLike))]
    if any(_is_within(real, one) for one in read):
        raise UserError(f"Writing to {str(output)!r} would overwrite an input. Name another file.")
    is_own_file = _is_same(real.parent, root) and any(fnmatch(real.name.lower(), name) for name in _OWN_FILES)
    if is_own_file or any(_is_within(real, root / name) for name in _OWN_FOLDERS):
        raise UserError(f"Writing to {str(output)!r} would overwrite the workspace's own files. Name another place.")
    return path


def _configured_files(root: Path) -> Iterator[Path]:
    """The tables and metrics of this stack and of the earlier ones."""
    for file in root.glob("harness*.toml"):
        with suppress(ValueError):
            settings = tomllib.loads(file.read_text("utf-8-sig"))
            metric = str(settings.get("metric", ""))
            names = (settings.get("train"), settings.get("test"), metric.rpartition(":")[0] or metric)
            yield from (root / str(name) for name in names if name and (root / str(name)).exists())


def _is_within(path: Path, other: Path) -> bool:
    return any(_is_same(one, other) for one in (path, *path.parents))


def _is_same(path: Path, other: Path) -> bool:
    """By the file itself where both exist, so that links and letter case don't matter."""
    return path.samefile(other) if path.exists() and other.exists() else path == other.resolve()
