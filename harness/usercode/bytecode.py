"""Users' code that another version of Python stored. Running its bytecode here could crash, or give wrong results."""

import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.core.errors import UserError

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_RESUME_IN_3_14 = 128  # the first opcode above 127 in any function; it is a higher one in 3.11 to 3.13


class StoredCode(NamedTuple):
    """The arguments of `types.CodeType`, under the names of a code object's attributes."""

    co_argcount: int
    co_posonlyargcount: int
    co_kwonlyargcount: int
    co_nlocals: int
    co_stacksize: int
    co_flags: int
    co_code: bytes
    co_consts: tuple[Any, ...]
    co_names: tuple[str, ...]
    co_varnames: tuple[str, ...]
    co_filename: str
    co_name: str
    co_qualname: str
    co_firstlineno: int
    co_linetable: bytes
    co_exceptiontable: bytes
    co_freevars: tuple[str, ...]
    co_cellvars: tuple[str, ...]


Code = StoredCode | types.CodeType


def runs_here(code: StoredCode, python: str | None) -> bool:
    """`python` is the version that stored it. Format 1 didn't record that, so there the opcodes tell."""
    if python is not None:
        return python == PYTHON
    return PYTHON == "3.14" and next(opcode for opcode in code.co_code[::2] if opcode > 127) == _RESUME_IN_3_14


def compiled_again(code: StoredCode, source: str) -> types.CodeType | None:
    """The same function in the `source` of its file, which isn't run. None unless exactly one is like it."""
    try:
        module = compile(source, code.co_filename, "exec")
    except SyntaxError:
        return None
    alike = [one for one in _within(module) if _traits(one) == _traits(code)]
    return alike[0] if len(alike) == 1 else None


def refusing(code: StoredCode) -> types.CodeType:
    """Stands in for code whose source is lost, so that all that doesn't run it still works."""
    constants = tuple(code.co_qualname if one == "NAME" else one for one in _refuse.__code__.co_consts)
    return _refuse.__code__.replace(co_consts=constants, co_freevars=code.co_freevars)


def _refuse(*arguments: Any, **keywords: Any) -> None:
    from harness.usercode.bytecode import refuse  # it runs among the globals of the function that it replaces

    refuse("NAME")


def refuse(name: str) -> None:
    raise UserError(
        f"{name} was stored by another version of Python, without its source, and can't run on Python {PYTHON}. "
        "Vet its candidate again from your file or notebook; for a metric, give it to `Workspace.init` again. "
        "An exported model needs the Python that exported it."
    )


def _within(code: Any) -> Iterator[Any]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, Code):
            yield from _within(constant)


def _traits(code: Code) -> tuple[Any, ...]:
    """What every version of Python makes alike of one function."""
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    names = {name for inner in _within(code) for name in inner.co_names}
    return code.co_qualname, code.co_firstlineno, arguments, code.co_freevars, names
