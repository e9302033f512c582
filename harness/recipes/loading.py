"""Finding and loading candidate files."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.core.errors import UserError, unknown
from harness.core.files import existing
from harness.recipes.base import Recipe
from harness.recipes.candidate import SKLEARN_DEFAULTS, Candidate
from harness.usercode import run_file


@dataclass(frozen=True)
class Named:
    """A recipe with the name to record it under. It is the best of `tries`."""

    name: str
    recipe: Recipe
    source: str | None = None  # None for one that was made in Python
    tries: int = 1


def candidate_files(root: Path) -> dict[str, Path]:
    return {
        path.stem: path for path in sorted((root / "candidates").glob("*.py")) if not path.name.startswith(("_", "."))
    }


def _sklearn_config() -> dict[str, Any]:
    """The settings that differ from scikit-learn's defaults. Until it is imported, none can."""
    settings = sys.modules["sklearn"].get_config() if hasattr(sys.modules.get("sklearn"), "get_config") else {}
    return {name: settings[name] for name, usual in SKLEARN_DEFAULTS.items() if settings.get(name, usual) != usual}


def _with_sklearn_config(recipe: Any) -> Any:
    if isinstance(recipe, Candidate) and recipe.uses_sklearn and recipe.sklearn_config is None:
        return replace(recipe, sklearn_config=_sklearn_config() or None)
    return recipe


@contextmanager
def _sklearn_config_restored() -> Iterator[None]:
    """What one candidate's file sets must not reach the next."""
    before = _sklearn_config()
    try:
        yield
    finally:
        if changed := _sklearn_config().items() ^ before.items():
            sys.modules["sklearn"].set_config(**{name: before.get(name, SKLEARN_DEFAULTS[name]) for name, _ in changed})


def load_file(root: Path, path: Path) -> Named | None:
    """None for a file that defines no `candidate`, such as a helper module."""
    with _sklearn_config_restored():
        recipe = run_file(path, root).get("candidate")
        if recipe is None:
            return None
        recipe = _with_sklearn_config(Candidate(recipe) if hasattr(recipe, "fit") else recipe)
    if not isinstance(recipe, Recipe):
        raise UserError(f"In {path.name}, `candidate` must be a Candidate, a Blend or an estimator, not {recipe!r}.")
    return Named(recipe.name or path.stem, recipe, path.read_text("utf-8", "replace"))


def load(root: Path, what: object, name: str | None = None) -> Named:
    """From a name in `candidates/`, the path of a .py file, a recipe or a bare estimator."""
    if not isinstance(what, str | os.PathLike):
        recipe = _with_sklearn_config(what if isinstance(what, Recipe) else Candidate(what))
        return Named(name or recipe.name or recipe.label.lower(), recipe)
    files, text = candidate_files(root), os.fspath(what)
    if text.endswith(".py"):
        path = files[text[:-3]] if text[:-3] in files and not Path(text).exists() else existing(text)
    elif text in files:
        path = files[text]
    else:
        raise unknown("candidate", text, list(files))
    found = load_file(root, path)
    if found is None:
        raise UserError(f"{path.name} defines no `candidate`. Add a line such as: candidate = Candidate(model=...)")
    return Named(name or found.name, found.recipe, found.source)


def load_all(root: Path) -> list[Named]:
    """The quick and strong first; the slow Criteo settings late; last, those that are built on others."""
    found = [named for path in candidate_files(root).values() if (named := load_file(root, path))]
    return sorted(
        found,
        key=lambda named: (
            bool(named.recipe.needs),
            named.name.startswith("criteo_"),
            named.name != "lightgbm_base",
            not named.name.endswith("_base"),
        ),
    )
