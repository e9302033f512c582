"""Writing a recipe out as a readable candidate file."""

import dataclasses
import inspect
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness import usercode
from harness.core.errors import UserError
from harness.core.files import hash_of, write_whole
from harness.core.modules import is_users
from harness.models import Sklearn
from harness.parts.part import Part
from harness.recipes.base import Recipe
from harness.recipes.candidate import Candidate
from harness.recipes.loading import Named, load_file
from harness.usercode.contents import Contents

_SUMMARY = "# Made in Python, from code that recipe.pkl holds:\n# "
_LOADER = '''"""The recipe as it was vetted, with its code. To change a setting, add `.with_params({{...}})`."""

from pathlib import Path

from harness import Candidate

candidate = Candidate.load(Path(__file__).with_name("{file}"))

# Its source, whose helpers or defaults have changed since:
'''


class NoSource(Exception):
    """The recipe holds the user's own code or data, which only its original file has."""


class _Renderer:
    def __init__(self) -> None:
        self.imports: dict[str, set[str]] = {}

    def name(self, thing: Any) -> str:
        module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", "")
        if not module or is_users(module):
            raise NoSource
        pieces = module.split(".")
        for length in range(1, len(pieces) + 1):  # the shortest import that gives it
            if getattr(sys.modules[home := ".".join(pieces[:length])], name, None) is thing:
                grouped = pieces[0] == "harness" and length == 2
                self.imports.setdefault("harness" if grouped else home, set()).add(pieces[1] if grouped else name)
                return f"{pieces[1]}.{name}" if grouped else name
        raise NoSource

    def arguments(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Part):
            return value.given
        if dataclasses.is_dataclass(value):
            defaults = {one.name: one.default for one in dataclasses.fields(value)}
            given = {name: getattr(value, name) for name in defaults}
            return {name: item for name, item in given.items() if not _is_default(item, defaults[name])}
        if not hasattr(value, "get_params") and not type(value).__module__.startswith("optuna"):
            raise NoSource
        parameters = inspect.signature(type(value)).parameters
        if hasattr(value, "get_params"):
            given = value.get_params(deep=False)
        else:
            given = {name: getattr(value, name) for name in parameters}
        return {
            name: item
            for name, item in given.items()
            if name not in parameters or repr(item) != repr(parameters[name].default)
        }

    def __call__(self, value: Any) -> str:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Sklearn) and value.raw is None:
            return self(value.estimator)
        if isinstance(value, float) and not np.isfinite(value):
            return f'float("{value}")'
        if value is None or isinstance(value, bool | int | float | str):
            return repr(value)
        if isinstance(value, list | tuple):
            items = ", ".join(map(self, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{self(key)}: {self(item)}" for key, item in value.items()) + "}"
        if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
            return self.name(value)
        arguments = ", ".join(f"{name}={self(item)}" for name, item in self.arguments(value).items())
        return f"{self.name(type(value))}({arguments})"

    def block(self, value: Any, indent: str) -> str:
        """On one line where it fits, otherwise one argument a line."""
        flat, inner = self(value), indent + "    "
        if len(indent) + len(flat) < 90:
            return flat
        if isinstance(value, Mapping):
            return "{\n" + "".join(f"{inner}{self(key)}: {self(item)},\n" for key, item in value.items()) + indent + "}"
        if isinstance(value, Part | Recipe) and not isinstance(value, Sklearn):
            arguments = {
                name: list(item) if name in ("encoders", "inputs") else item
                for name, item in self.arguments(value).items()
            }
            lines = "".join(f"{inner}{name}={self.block(item, inner)},\n" for name, item in arguments.items())
            return f"{self.name(type(value))}(\n{lines}{indent})"
        return flat

    def import_lines(self) -> str:
        homes = sorted(self.imports, key=lambda home: (home == "harness", home))
        return "".join(f"from {home} import {', '.join(sorted(self.imports[home]))}\n" for home in homes)


def _is_default(value: Any, default: Any) -> bool:
    """An empty `space` is a default too, but an empty `keep` isn't the default None."""
    return value is None if default is None else value in (default, {})


def _docstring(text: str) -> str:
    return '"""' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'


def to_source(recipe: Recipe, description: str) -> str:
    render = _Renderer()
    body = render.block(recipe, "")
    return f"{_docstring(description)}\n\n{render.import_lines()}\ncandidate = {body}\n"


def source_or_summary(named: Named) -> str:
    """What a run keeps as its source. The recipe itself is kept too, so this is only for reading."""
    try:
        return named.source or to_source(named.recipe, f"{named.name}.")
    except NoSource:
        return _SUMMARY + repr(named.recipe).replace("\n", "\n# ") + "\n"


def tuned_source(original: Named, tuned: Candidate, params: Mapping[str, Any], description: str) -> str | None:
    """A fresh file where the parts are all importable; otherwise the original with the changes after it."""
    try:
        return to_source(tuned, description)
    except NoSource:
        if original.source is None:
            return None
    render, lines = _Renderer(), []
    for path, value in params.items():
        try:
            text = render(value)
        except NoSource:  # one of the user's own objects, which the file's space lists
            text = f"candidate.space[{path!r}][{list(tuned.space[path]).index(value)}]"
        lines.append(f"    {path!r}: {text},\n")
    changes = f"candidate = candidate.with_params({{\n{''.join(lines)}    'name': None,\n}})\n"
    comment = description.encode("unicode_escape").decode()
    return f"{original.source.rstrip()}\n\n# {comment}\n{render.import_lines()}{changes}"


def write_as_vetted(root: Path, name: str, source: str, recipe: bytes | None) -> Path:
    """Writes the source if that still gives the pickled `recipe`, and else a file that loads the recipe."""
    if recipe is None or usercode.has_lost_code(recipe) or _gives(root, source, recipe):
        return write_candidate(root, name, source)
    kept = f"recipe-{hash_of(recipe)[:8]}.pkl"
    write_whole(root / "candidates" / kept, recipe, durable=True)
    as_comment = "".join(f"# {line}".rstrip() + "\n" for line in source.splitlines())
    return write_candidate(root, name, _LOADER.format(file=kept) + as_comment)


def _gives(root: Path, source: str, recipe: bytes) -> bool:
    """Whether the source, with today's helpers and defaults, makes that recipe."""
    scratch = root / "candidates" / f".part-{uuid.uuid4().hex[:8]}.py"
    try:
        write_whole(scratch, source.encode())
        named = load_file(root, scratch)
    except UserError:
        return False
    finally:
        scratch.unlink(missing_ok=True)
    if named is None or not isinstance(named.recipe, Candidate):
        return False
    vetted = usercode.loads(recipe)
    today = dataclasses.replace(named.recipe, name=None, space={})
    is_of_format_1 = "sklearn_config" not in vars(vetted)  # it kept no defaults, so only its code can be compared
    if is_of_format_1:
        return Contents(today).users_code == Contents(vetted).users_code
    return Contents(usercode.loads(usercode.dumps(today))).digest == Contents(vetted).digest


def write_candidate(root: Path, name: str, source: str) -> Path:
    """Into `candidates/`, beside any other file of that name."""
    stem = (
        "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)[:100].lstrip("_")
        or "candidate"
    )
    path, number = root / "candidates" / f"{stem}.py", 1
    while path.exists() and path.read_bytes() != source.encode():
        path = path.with_stem(f"{stem}_{(number := number + 1)}")
    write_whole(path, source.encode(), durable=True)
    return path
