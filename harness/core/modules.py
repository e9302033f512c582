"""Telling users' own code from libraries', Python's and ours."""

import importlib.util
import os
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path

NO_FILE = "<dynamic-code>"  # what cloudpickle leaves of a file's name
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_users(name: str | None) -> bool:
    """Whether a module is the user's own: neither installed, nor Python's, nor ours."""
    top = (name or "").partition(".")[0]
    module = sys.modules.get(name or "")
    if top == "harness" or top in sys.stdlib_module_names:
        return False
    if module is None or name == "__main__":
        return True
    file = getattr(module, "__file__", None) or ".so"
    return file.endswith(".py") and not is_library_file(file)


def is_installed(top: str) -> bool:
    spec = getattr(sys.modules.get(top), "__spec__", True) and importlib.util.find_spec(top)
    return bool(spec and spec.origin and is_library_file(spec.origin))


def is_library_file(file: str) -> bool:
    """Whether an installer put it there: in site-packages, or anywhere by `pip install --target`."""
    return bool(_LIBRARY_FOLDERS & set(Path(file).parts)) or install_folder(file) is not None


def install_folder(file: str) -> str | None:
    """The folder on the import path whose installation records list the file's package."""
    path = Path(file)
    for folder in {os.path.abspath(entry) for entry in sys.path} & set(map(str, path.parents)):
        if path.relative_to(folder).parts[0] in _installed_in(folder):
            return folder
    return None


@cache
def _installed_in(folder: str) -> frozenset[str]:
    records = Path(folder).glob("*.dist-info/RECORD")
    lines = (line for record in records for line in record.read_text("utf-8").splitlines())
    return frozenset(line.partition(",")[0].partition("/")[0] for line in lines)


def target_folders(libraries: set[str]) -> tuple[str, ...]:
    """Where these libraries are, if that is outside site-packages, so that a running worker can find them."""
    files = [getattr(sys.modules.get(name), "__file__", None) or "" for name in libraries]
    outside = [file for file in files if file and not _LIBRARY_FOLDERS & set(Path(file).parts)]
    return tuple(sorted({folder for file in outside if (folder := install_folder(file))}))


def is_users_file(file: str) -> bool:
    """For any file that code runs from or opens."""
    not_theirs = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + os.sep, "<frozen", NO_FILE)
    return not file.startswith(not_theirs) and not file.endswith((".pyx", ".pxd", ".pxi")) and not is_library_file(file)


def described(error: BaseException) -> str:
    """The error's type and text, with the file and line where it last passed through the user's code."""
    text = f"{type(error).__name__}: {error}".strip()
    cause: BaseException | None = error
    while cause:
        frames = traceback.extract_tb(cause.__traceback__)
        if own := [frame for frame in frames if is_users_file(frame.filename)]:
            return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno}, in {own[-1].name})"
        cause = cause.__cause__ or cause.__context__
    return text
