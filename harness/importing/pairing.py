"""A folder of predictions files: which are OOF, which are for the test table, and which belong together."""

import re
from pathlib import Path

from harness.core.errors import UserError, examples
from harness.tables.reading import SUFFIXES

# The first of these that a path holds says which side it is. Files of both sides often carry a CV score.
_SIDES = (
    ("test", "test"),
    ("oof", "oofs?"),
    ("test", "sub|submission"),
    ("oof", "train|cv|valid|val"),
    ("test", "preds?|predictions?"),
)
_SCORE = r"(?:(?<![a-z])(?:cv|lb|auc|score)[\W_]?)?(?<![a-z\d])\d*\.\d{2,}|(?<![a-z])(?:cv|lb)[\W_]?\d[\d._]+"


def stem(path: Path) -> str:
    """The file's name without the suffixes of its format."""
    return stem(path.with_suffix("")) if path.suffix.lower() in SUFFIXES else path.name


def _word(words: str) -> str:
    return rf"(?<![a-z])(?:{words})(?![a-z])"


def _side(name: str) -> str:
    if re.search(r"(?<![a-z])test", name):
        return "test"
    return next((side for side, words in _SIDES if re.search(_word(words), name)), "oof")


def _model(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(_word("|".join(words for _, words in _SIDES)), "", name)).strip()


def pair_folder(folder: Path, skip: set[Path]) -> list[tuple[str, Path, Path | None]]:
    """Each OOF file with its name and its test file, matched by what their paths say besides oof or test."""
    sides: dict[str, dict[str, Path]] = {"oof": {}, "test": {}}
    without_score: dict[Path, str] = {}
    for path in sorted(folder.rglob("*")):
        pieces = [*path.relative_to(folder).parts[:-1], stem(path)]
        is_table = path.is_file() and path.suffix.lower() in SUFFIXES and path.resolve() not in skip
        if not is_table or any(piece.startswith((".", "~$")) for piece in pieces):
            continue
        name = "/".join(pieces).lower()
        without_score[path] = _model(re.sub(_SCORE, "", name))
        if (other := sides[_side(name)].setdefault(_model(name), path)) != path:
            raise UserError(
                f"{other.name} and {path.name} seem to be for one model. Rename one, or vet them one by one."
            )
    oofs, tests = sides["oof"], sides["test"]
    for model in [model for model in tests if model not in oofs]:  # the two names may differ in a score alone
        alike = [name for name, path in oofs.items() if without_score[path] == without_score[tests[model]]]
        if len(alike) == 1 and alike[0] not in tests:
            tests[alike[0]] = tests.pop(model)
    if lonely := [path.name for model, path in tests.items() if model not in oofs]:
        raise UserError(
            f"{examples(lonely)} in {folder} look(s) like test predictions with no OOF file. Name pairs alike, as "
            "in oof_x.csv and test_x.csv."
        )
    if not oofs:
        raise UserError(f"{folder} holds no predictions files.")
    return [
        (stem(path) if path.parent == folder else model.replace(" ", "_") or stem(path), path, tests.get(model))
        for model, path in oofs.items()
    ]
