"""A hash of everything in an object that can shape its behaviour, users' code included. It is stable across runs."""

import copyreg
import dis
import functools
import os
import sys
import types
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.files import hash_of
from harness.core.modules import is_installed, is_users

# Attributes in which keyword arguments are kept, by us, LightGBM, XGBoost and CatBoost. Their order means nothing.
_KEYWORDS = ("given", "extra", "kwargs", "_other_params", "_init_params")
_BOOKKEEPING = (
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__qualname__",
    "__firstlineno__",
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__slotnames__",
    "__static_attributes__",
    "__abstractmethods__",
    "__orig_bases__",
    "__parameters__",
)
_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
)


class Contents:
    """Walks a value. What can't be looked into gets a new `digest` every time, and so never counts as unchanged."""

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()  # of libraries and of the user alike
        self.texts: set[str] = set()  # every string in it, its code's too
        self.users_code: set[str] = set()  # a hash of each function, class and module of the user's
        self._open: list[int] = []
        self.digest = hash_of(self._describe(value))

    @property
    def has_users_code(self) -> bool:
        return bool(self.users_code)

    @property
    def libraries(self) -> set[str]:
        """Top-level names of the installed packages that it refers to."""
        tops = {name.partition(".")[0] for name in self.modules} - {"harness", "__main__", ""}
        return set(filter(is_installed, tops))

    def _describe(self, value: Any) -> Any:
        if type(value) is str or isinstance(value, Path):
            self.texts.add(str(value))
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return value
        if id(value) in self._open:
            return "itself", len(self._open) - self._open.index(id(value))
        self._open.append(id(value))
        try:
            return self._inside(value)
        finally:
            self._open.pop()

    def _inside(self, value: Any) -> Any:
        describe, kind = self._describe, type(value)
        if kind in (list, tuple):
            return kind(map(describe, value))
        if kind in (set, frozenset):
            return "set", sorted(repr(describe(item)) for item in value)
        if kind in (dict, types.MappingProxyType):
            return "dict", [(describe(key), describe(item)) for key, item in value.items()]
        if isinstance(value, np.generic) or kind in (np.ndarray, np.memmap):
            return str(value.dtype), value.shape, describe(value.tolist()) if value.dtype.hasobject else hash_of(value)
        if kind in (pd.DataFrame, pd.Series):
            return self._table(value)
        if isinstance(value, types.CodeType):
            return self._code(value)
        if isinstance(value, types.ModuleType | types.FunctionType | type):
            return self._definition(value)
        return self._object(value)

    def _table(self, value: Any) -> Any:
        table = value.to_frame() if isinstance(value, pd.Series) else value
        index = table.index.to_frame(index=False)
        columns = []
        for name, cells in (*index.items(), *table.items()):
            if cells.dtype == object:
                content = self._describe(cells.tolist())
            else:
                content = hash_of(pd.util.hash_pandas_object(cells, index=False).to_numpy())
            levels = (cells.cat.categories.tolist(), cells.cat.ordered) if cells.dtype == "category" else None
            columns.append((repr(name), str(cells.dtype), levels, content))
        return type(value).__name__, index.shape[1], columns

    def _code(self, code: types.CodeType) -> Any:
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                _require_library(step.argval, code)
                self.modules.add(step.argval)
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
        flags = code.co_flags & ~0x10  # whether it was defined inside another function doesn't matter
        # Locals can be reached by name too, as in `table.eval("@limit")`.
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        reads_environment = {"environ", "getenv"} & set(code.co_names)
        environment = [
            os.environ.get(one) for one in code.co_consts if reads_environment and isinstance(one, str) and one
        ]
        return code.co_code, code.co_exceptiontable, counts, flags, names, self._describe(code.co_consts), environment

    def _definition(self, value: types.ModuleType | types.FunctionType | type) -> Any:
        module = (value.__name__ if isinstance(value, types.ModuleType) else value.__module__) or ""
        self.modules.add(module)
        name = getattr(value, "__qualname__", value.__name__)
        own = is_users(module)
        if not (own or "<locals>" in name or "<lambda>" in name):
            # Our own classes may move between modules.
            return name, "harness" if module.startswith("harness.") else module
        described = name, self._describe(self._members(value))
        self.users_code |= {hash_of(described)} if own else set()
        return described

    def _members(self, value: types.ModuleType | types.FunctionType | type) -> Any:
        if isinstance(value, types.FunctionType):
            read = {name: value.__globals__[name] for name in sorted(_globals(value.__code__) & set(value.__globals__))}
            read.pop("__name__", None)
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, cells, read, vars(value)
        is_module = isinstance(value, types.ModuleType)
        members = {
            member: item
            for member, item in sorted(vars(value).items())
            if not member.startswith(("__", "_abc_") if is_module else ("_abc_", "__dataclass_", *_BOOKKEEPING))
        }
        return getattr(value, "__bases__", ()), members

    def _object(self, value: Any) -> Any:
        describe = self._describe
        if isinstance(value, staticmethod | classmethod):
            return type(value).__name__, describe(value.__func__)
        if isinstance(value, property):
            return describe((value.fget, value.fset))
        if isinstance(value, functools.cached_property):
            return describe(value.func)
        if isinstance(value, functools.partial):
            return "partial", describe((value.func, value.args, sorted(value.keywords.items())))
        if type(value) is np.vectorize:  # a call leaves a ufunc in its cache
            return "vectorize", describe(vars(value) | {"_ufunc": {}})
        if isinstance(value, _DESCRIPTORS):
            return value.__qualname__
        if isinstance(value, type({}.keys()) | type({}.values()) | type({}.items()) | weakref.WeakSet):
            return describe(list(value))
        try:
            reducer = copyreg.dispatch_table.get(type(value))  # as for ufuncs and compiled patterns
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return uuid.uuid4().hex
        if isinstance(reduced, str):  # it is found by its name, as a cached function is
            wrapped = getattr(value, "__wrapped__", None)
            module = getattr(value, "__module__", None) or type(value).__module__
            self.modules.add(module)
            return (reduced, module) if wrapped is None or not is_users(module) else (reduced, describe(wrapped))
        (maker, arguments), state, items = reduced[:2], (*reduced, None)[2], reduced[3:]
        if isinstance(state, dict):
            state = sorted(
                ((str(name), _unordered(item) if name in _KEYWORDS else item) for name, item in state.items()),
                key=lambda pair: pair[0],
            )
        return describe([maker, arguments, state, *(list(one) if isinstance(one, Iterator) else one for one in items)])


def _unordered(keywords: Any) -> Any:
    return sorted(keywords.items(), key=lambda pair: str(pair[0])) if isinstance(keywords, dict) else keywords


def _globals(code: types.CodeType) -> set[str]:
    """The globals that code reads. Attribute names don't count: `self.x` isn't the notebook's `x`."""
    read = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return read.union(*(_globals(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _require_library(module: str, code: types.CodeType) -> None:
    """A helper that is imported while a function runs could be neither carried along nor watched for edits."""
    top, folder = module.partition(".")[0], Path(code.co_filename).parent
    if top in ("", "harness", *sys.stdlib_module_names) or is_installed(top):
        return
    beside = any((place / f"{top}.py").exists() for place in (folder, folder.parent, Path.cwd()))
    if beside or (module != top and (folder.parent / top).is_dir()):
        raise UserError(f"{code.co_name} imports your module {module} inside itself. Import it at the top of the file.")
