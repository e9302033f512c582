"""Running a user's file, with the helper modules beside it."""

import importlib
import itertools
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, UserError
from harness.core.modules import is_library_file, is_users

IMPORT_STATE = threading.RLock()
_SERIAL = itertools.count()


@contextmanager
def _importing_from(*folders: Path) -> Iterator[None]:
    """Helpers are found last, so that they can't shadow a library, and forgotten, so that edits count."""
    with IMPORT_STATE:
        path, loaded, no_bytecode = list(sys.path), set(sys.modules), sys.dont_write_bytecode
        sys.path += map(str, folders)
        sys.dont_write_bytecode = True  # a .pyc misses an edit made within the same second
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path[:], sys.dont_write_bytecode = path, no_bytecode
            for name in [name for name in set(sys.modules) - loaded if _lies_in(name, folders)]:
                del sys.modules[name]


def _lies_in(name: str, folders: tuple[Path, ...]) -> bool:
    module = sys.modules[name]
    places = [getattr(module, "__file__", None)] if is_users(name) else []
    if getattr(module, "__file__", "") is None:  # a plain folder, imported as a namespace
        places = [place for place in module.__path__ if not is_library_file(place)]
    return any(place and Path(place).is_relative_to(folder) for place in places for folder in folders)


def run_file(path: Path, root: Path) -> dict[str, Any]:
    """The names that a user's file defines. It may import modules beside it or in the workspace's root."""
    names: dict[str, Any] = {"__name__": f"candidate_file_{next(_SERIAL)}", "__file__": str(path)}
    with _importing_from(path.resolve().parent, root), redirect_stdout(sys.stderr):
        sys.modules[names["__name__"]] = types.ModuleType(names["__name__"])  # dataclasses look it up
        try:
            exec(compile(path.read_bytes(), str(path), "exec"), names)
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            line = lines[-1] if lines else getattr(error, "lineno", 1)
            cause = str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
            raise UserError(f"{path.name}, line {line}: {cause}") from error
        finally:
            del sys.modules[names["__name__"]]
    return names
