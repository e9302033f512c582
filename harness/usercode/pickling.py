"""Pickles that carry users' code by value, and that still load after our own classes have moved."""

import functools
import importlib
import io
import pickle
import sys
import types
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from harness.core.errors import UserError
from harness.core.modules import NO_FILE, is_users, is_users_file
from harness.usercode.contents import Contents
from harness.usercode.running import IMPORT_STATE

_PUBLIC = ("harness", "harness.models", "harness.encoders", "harness.resamplers")
# What stored pickles call things that have no public name, and where those are now.
_MOVED = {
    ("harness.core.target", "Target"): ("harness.core.target", "Labels"),
    ("harness.core.families", "Family"): ("harness.core.losses", "Loss"),
}
_MOVED_MODULES = {"harness.core.families": "harness.core.losses", "harness.parts.usercode": __name__}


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
            return content.getvalue()
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(f"The candidate holds something that can't be sent to a worker: {error}.") from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Our classes that have moved since they were stored are found by their public names."""
        module, name = _MOVED.get((module, name), (_MOVED_MODULES.get(module, module), name))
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
