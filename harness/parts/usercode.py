"""Users' own code: loading it by path, sending it by value, and noticing when it changes."""

import dis
import importlib.util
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
import pandas as pd

from harness.core.errors import HarnessError, UserError
from harness.core.files import hash_of

_IMPORT_STATE = threading.RLock()
_SERIAL = itertools.count()
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_users(name: str | None) -> bool:
    """Whether a module is the user's own: neither installed, nor Python's, nor ours."""
    top = (name or "").partition(".")[0]
    module = sys.modules.get(name or "")
    if top == "harness" or top in sys.stdlib_module_names:
        return False
    if module is None or name == "__main__":
        return True
    file = Path(getattr(module, "__file__", None) or ".so")
    return file.suffix == ".py" and not _LIBRARY_FOLDERS & set(file.parts)


def _is_installed(top: str) -> bool:
    spec = getattr(sys.modules.get(top), "__spec__", True) and importlib.util.find_spec(top)
    return bool(spec and _LIBRARY_FOLDERS & set(Path(spec.origin or "").parts))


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
        places = [place for place in module.__path__ if not _LIBRARY_FOLDERS & set(Path(place).parts)]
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


class Contents:
    """Walks everything that an object holds, users' code included, for a hash that is stable across runs."""

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()  # of libraries and of the user alike
        self._open: set[int] = set()
        self.digest = hash_of(self._describe(value))

    @property
    def libraries(self) -> set[str]:
        """Top-level names of the installed packages that it refers to."""
        tops = {name.partition(".")[0] for name in self.modules} - {"harness", "__main__", ""}
        return set(filter(_is_installed, tops))

    def _describe(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return value
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        try:
            return self._inside(value)
        finally:
            self._open.remove(id(value))

    def _inside(self, value: Any) -> Any:
        describe = self._describe
        if type(value) in (list, tuple):
            return [describe(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(repr(describe(item)) for item in value)
        if type(value) in (dict, types.MappingProxyType):
            return [(describe(key), describe(item)) for key, item in value.items()]
        if isinstance(value, np.ndarray | np.generic):
            return (value.shape, describe(value.tolist()) if value.dtype.hasobject else hash_of(value))
        if isinstance(value, pd.DataFrame | pd.Series):
            return hash_of(pd.util.hash_pandas_object(value).to_numpy(), list(pd.DataFrame(value).columns))
        if isinstance(value, types.CodeType):
            for step in dis.get_instructions(value):
                if step.opname == "IMPORT_NAME":
                    _require_library(step.argval, value)
                    self.modules.add(step.argval)
            return (value.co_code, value.co_names, describe(value.co_consts))
        if isinstance(value, types.ModuleType | types.FunctionType | type):
            module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            self.modules.add(module or "")
            name = getattr(value, "__qualname__", value.__name__)
            by_value = is_users(module) or "<locals>" in name
            return (name, describe(_definition(value)) if by_value else (module or "").partition(".")[0])
        if isinstance(value, staticmethod | classmethod | property):
            return describe(value.fget if isinstance(value, property) else value.__func__)
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:  # locks, descriptors and the like hold nothing that shapes a prediction
            return type(value).__qualname__
        if isinstance(reduced, str):
            return describe(getattr(value, "__wrapped__", reduced))
        return [describe(list(item) if isinstance(item, Iterator) else item) for item in reduced]


def _require_library(module: str, code: types.CodeType) -> None:
    """A helper that is imported while a function runs could be neither carried along nor watched for edits."""
    top, folder = module.partition(".")[0], Path(code.co_filename).parent
    if top in ("", "harness", *sys.stdlib_module_names) or _is_installed(top):
        return
    beside = any((place / f"{top}.py").exists() for place in (folder, folder.parent, Path.cwd()))
    if beside or (module != top and (folder.parent / top).is_dir()):
        raise UserError(f"{code.co_name} imports your module {module} inside itself. Import it at the top of the file.")


def _definition(value: types.ModuleType | types.FunctionType | type) -> Any:
    if isinstance(value, types.FunctionType):
        read = {name: value.__globals__[name] for name in sorted(_names(value.__code__) & set(value.__globals__))}
        read.pop("__name__", None)
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return (value.__code__, value.__defaults__, value.__kwdefaults__, cells, read)
    members = {
        name: item
        for name, item in sorted(vars(value).items())
        if not name.startswith(("__", "_abc_")) or isinstance(item, types.FunctionType)
    }
    return (getattr(value, "__bases__", ()), members)


def _names(code: types.CodeType) -> set[str]:
    """The globals that code reads. Attribute names don't count: `self.x` isn't the notebook's `x`."""
    read = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return read.union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def dumps(value: Any, modules: set[str] | None = None) -> bytes:
    """A pickle that carries the user's `modules` by value, so that it loads where they don't exist."""
    with _IMPORT_STATE:
        already = cloudpickle.list_registry_pickle_by_value()
        names = (Contents(value).modules if modules is None else modules) - already - {"__main__"}
        own = [sys.modules[name] for name in names if name in sys.modules and is_users(name)]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(f"The candidate holds something that can't be sent to a worker: {error}.") from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Our classes are found by their public names, wherever they lived when they were stored."""
        if module.partition(".")[0] == "harness":
            for public in ("harness", "harness.models", "harness.encoders", "harness.resamplers"):
                if name in importlib.import_module(public).__all__:
                    return getattr(sys.modules[public], name)
        found = super().find_class(module, name)
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            # Given its tracking id, cloudpickle would write the stored code over the notebook's live class.
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        return found


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()
