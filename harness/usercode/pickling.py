"""Pickles that carry users' code by value, and that still load after our own classes have moved."""

import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from harness.core.errors import UserError
from harness.core.modules import NO_FILE, is_users, is_users_file
from harness.usercode import bytecode
from harness.usercode.contents import Contents
from harness.usercode.running import IMPORT_STATE

_PUBLIC = ("harness", "harness.models", "harness.encoders", "harness.resamplers")
# What stored pickles call things that have no public name, and where those are now.
_MOVED = {
    ("harness.core.target", "Target"): ("harness.core.target", "Labels"),
    ("harness.core.families", "Family"): ("harness.core.losses", "Loss"),
}
_MOVED_MODULES = {"harness.core.families": "harness.core.losses", "harness.parts.usercode": __name__}
_STAMP = b"\0bytecode of Python "  # follows the pickle, where `pickle` doesn't look, with the version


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
    with IMPORT_STATE:
        already = cloudpickle.list_registry_pickle_by_value()
        names = (Contents(value).modules if modules is None else modules) - already - {"__main__"}
        own = [sys.modules[name] for name in names if name in sys.modules and is_users(name)]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            content = io.BytesIO()
            _Pickler(content).dump(value)
            return content.getvalue() + _STAMP + bytecode.PYTHON.encode()
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(f"The candidate holds something that can't be sent to a worker: {error}.") from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


class _Unpickler(pickle.Unpickler):
    """Functions that another Python stored are compiled again from `source`, or else refuse to run."""

    def __init__(self, content: bytes, source: str = "") -> None:
        super().__init__(io.BytesIO(content))
        self._python, self._source = _python_of(content), source
        self.has_lost_code = False

    def find_class(self, module: str, name: str) -> Any:
        """Our classes that have moved since they were stored are found by their public names."""
        module, name = _MOVED.get((module, name), (_MOVED_MODULES.get(module, module), name))
        try:
            found = super().find_class(module, name)
        except ImportError, AttributeError:
            homes = _PUBLIC if module.partition(".")[0] == "harness" else ()
            for public in map(importlib.import_module, homes):
                if name in public.__all__:
                    return getattr(public, name)
            raise
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            # Given its tracking id, cloudpickle would write the stored code over the notebook's live class.
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        if name == "_builtin_type":
            return lambda kind: self._code if kind == "CodeType" else found(kind)
        if name == "_make_function":
            return lambda code, *rest: found(self._runnable(code), *rest)
        return found

    def _code(self, *arguments: Any) -> bytecode.Code:
        stored = bytecode.StoredCode(*arguments)
        return types.CodeType(*stored) if bytecode.runs_here(stored, self._python) else stored

    def _runnable(self, code: bytecode.Code) -> types.CodeType:
        if isinstance(code, types.CodeType):
            return code
        again = bytecode.compiled_again(code, self._source)
        self.has_lost_code |= again is None
        return again or bytecode.refusing(code)


def _python_of(content: bytes) -> str | None:
    _, stamp, version = content[-len(_STAMP) - 8 :].partition(_STAMP)
    return version.decode() if stamp else None


def loads(content: bytes) -> Any:
    return _Unpickler(content).load()


def for_this_python(content: bytes, source: Callable[[], str]) -> bytes:
    """The pickle, with its functions compiled again if another Python stored it and `source` has them all."""
    if _python_of(content) == bytecode.PYTHON or b"CodeType" not in content:
        return content
    unpickler = _Unpickler(content, source())
    value = unpickler.load()
    return content if unpickler.has_lost_code else dumps(value, set())


def has_lost_code(content: bytes) -> bool:
    """Whether it holds functions that can't run on this Python."""
    unpickler = _Unpickler(content)
    unpickler.load()
    return unpickler.has_lost_code
