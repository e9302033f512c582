"""Users' own code: loading it by path, and sending it by value."""

import functools
import importlib
import io
import itertools
import pickle
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from harness.core.errors import HarnessError, UserError
from harness.core.modules import NO_FILE, is_library_file, is_users, is_users_file
from harness.parts.contents import Contents

_IMPORT_STATE = threading.RLock()
_SERIAL = itertools.count()
_PUBLIC = ("harness", "harness.models", "harness.encoders", "harness.resamplers")


@contextmanager
def _importing_from(*folders: Path) -> Iterator[None]:
    """Helpers are found last, so that they can't shadow a library, and forgotten, so that edits count."""
    with _IMPORT_STATE:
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


def _with_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


_CACHED_FUNCTION: Any = type(functools.cache(len))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Users' functions travel without their caches, and with their file's name, for error messages."""
        if type(value) is np.vectorize:
            return object.__new__, (np.vectorize,), vars(value) | {"_ufunc": {}}
        if isinstance(value, _CACHED_FUNCTION) and is_users(value.__module__):
            return _with_cache, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, types.CodeType) or not is_users_file(value.co_filename):
            return super().reducer_override(value)
        maker, arguments = self.dispatch_table[types.CodeType](value)
        name = Path(value.co_filename).name
        return maker, tuple(name if isinstance(one, str) and one == NO_FILE else one for one in arguments)


def dumps(value: Any, modules: set[str] | None = None) -> bytes:
    """A pickle that carries the user's `modules` by value, so that it loads where they don't exist."""
    with _IMPORT_STATE:
        already = cloudpickle.list_registry_pickle_by_value()
        names = (Contents(value).modules if modules is None else modules) - already - {"__main__"}
        own = [sys.modules[name] for name in names if name in sys.modules and is_users(name)]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            content = io.BytesIO()
            _Pickler(content).dump(value)
            return content.getvalue()
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(f"The candidate holds something that can't be sent to a worker: {error}.") from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Our classes that have moved since they were stored are found by their public names."""
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError):
            homes = _PUBLIC if module.partition(".")[0] == "harness" else ()
            for public in map(importlib.import_module, homes):
                if name in public.__all__:
                    return getattr(public, name)
            raise
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            # Given its tracking id, cloudpickle would write the stored code over the notebook's live class.
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        return found


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()
