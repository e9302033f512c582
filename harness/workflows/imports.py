"""Someone else's predictions: aligning a file with the workspace's rows, and checking what it claims."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.core.errors import UserError, examples
from harness.core.files import hash_of, hash_of_file
from harness.core.predictions import Predictions
from harness.core.records import Attempt
from harness.tables import cells, labels
from harness.tables.ids import align, id_text
from harness.tables.reading import SUFFIXES, UNNAMED, existing, find_column, read_table
from harness.workflows import scales, targets
from harness.workflows.session import Session
from harness.workflows.submissions import Submission

_OOF = r"(?<![a-z])(oof|train|cv|valid|val)(?![a-z])"
_TEST = r"(?<![a-z])(test|sub|submission|preds?|predictions?)(?![a-z])"
_LABELS, _FOLDS = (("target", "label", "y", "y_true", "true", "actual"), ("fold", "kfold", "fold_id", "cv_fold"))
_INDEXES = ("index", "id", "row_id", "rownames")


@dataclass(frozen=True)
class Files:
    name: str
    oof: Any
    test: Any = None
    allow_other_folds: bool = False
    trusted: bool = False


def is_predictions(what: object) -> bool:
    if isinstance(what, str | os.PathLike):
        return Path(what).suffix.lower() in SUFFIXES
    return isinstance(what, pd.DataFrame | pd.Series | np.ndarray)


def names_predictions(path: str) -> bool:
    """Whether a workspace's own table doubles as a predictions file, as oof_x.csv does and train.csv doesn't."""
    return bool(re.search(r"(?<![a-z])(oof|preds?|predictions?)(?![a-z])", Path(path).name, re.I))


def _stem(path: Path) -> str:
    return _stem(path.with_suffix("")) if path.suffix.lower() in SUFFIXES else path.name


def name_of(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return _stem(existing(source))
    return str(getattr(source, "name", None) or "imported") if isinstance(source, pd.Series) else "imported"


def pair_folder(folder: Path, skip: set[Path]) -> list[tuple[str, Path, Path | None]]:
    """Each OOF file with its name and its test file, matched by what their paths say besides oof or test."""
    oofs: dict[str, Path] = {}
    tests: dict[str, Path] = {}
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and is_predictions(path) and path.resolve() not in skip
    ]
    for path in paths:
        relative = "/".join([*path.relative_to(folder).parts[:-1], _stem(path)])
        if any(piece.startswith((".", "~$")) for piece in relative.split("/")):
            continue
        is_test = re.search(r"(?<![a-z])test", relative, re.I) or (
            re.search(_TEST, relative, re.I) and not re.search(_OOF, relative, re.I)
        )
        model = re.sub(r"[\W_]+", " ", re.sub(f"{_OOF}|{_TEST}", "", relative.lower())).strip()
        if (other := (tests if is_test else oofs).setdefault(model, path)) != path:
            raise UserError(
                f"{other.name} and {path.name} seem to be for one model. Rename one, or vet them one by one."
            )
    if lonely := [path.name for model, path in tests.items() if model not in oofs]:
        raise UserError(
            f"{examples(lonely)} in {folder} look(s) like test predictions with no OOF file. Name pairs alike, as "
            "in oof_x.csv and test_x.csv."
        )
    if not oofs:
        raise UserError(f"{folder} holds no predictions files.")
    return [
        (_stem(path) if path.parent == folder else model.replace(" ", "_") or _stem(path), path, tests.get(model))
        for model, path in oofs.items()
    ]


def _label(source: Any, default: str) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else default


def _read(session: Session, source: Any) -> tuple[pd.DataFrame, pd.Series | None]:
    """The file without its id and index columns, and the ids."""
    frame, ids = read_table(source), None
    if isinstance(source, pd.Series | pd.DataFrame) and source.index.name is None:
        frame.insert(0, f"{UNNAMED}index", source.index)
    if found := session.config.id and (find_column(session.config.id, frame) or find_column("id", frame)):
        ids = frame.pop(found)
    indexes = [
        name
        for name in frame
        if name.startswith(UNNAMED) or name.lower() in _INDEXES or name == frame.attrs.get("index")
    ]
    indexes = indexes if len(indexes) < frame.shape[1] else []
    frame.attrs["indexes"] = [id_text(frame.pop(name)) for name in indexes]
    return frame, ids


def _places(
    frame: pd.DataFrame,
    ids: pd.Series | None,
    wanted: pd.Series | None,
    needed: np.ndarray,
    also: np.ndarray,
    label: str,
) -> tuple[np.ndarray, str | None]:
    """For each row of the table, its row in the file or -1; and a note where ids didn't decide that."""
    indexes = frame.attrs.pop("indexes")
    if wanted is not None:
        if ids is not None:
            return align(wanted, id_text(ids), label, needed), None
        for index in indexes:  # an unnamed index may hold the ids, unless it merely counts the rows
            if not _counts_rows(index) and index.isin(wanted).all():
                return align(wanted, index, label, needed), None
    if any(_counts_rows(index, in_order=False) and not _counts_rows(index) for index in indexes):
        raise UserError(
            f"{label} has an index in shuffled order, so its rows could go by that or by position. Sort by it or "
            "drop it, or add ids."
        )
    for mask in (np.ones(len(needed), bool), also, needed):
        if len(frame) == mask.sum():
            return np.where(mask, np.cumsum(mask) - 1, -1), f"{label} has no ids, so its rows were aligned by position."
    raise UserError(
        f"{label} has {len(frame):,} rows and no id column to align them by, and the table has {len(needed):,}."
    )


def _counts_rows(index: pd.Series, in_order: bool = True) -> bool:
    if not index.head(100).str.isdigit().all():
        return False
    numbers = pd.to_numeric(index, errors="coerce").to_numpy()
    numbers = numbers if in_order else np.sort(numbers)
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _check_labels(session: Session, frame: pd.DataFrame, places: np.ndarray, label: str) -> None:
    """Takes label columns out of the frame. A column named after the target may hold the predictions."""
    task, spelling = session.data.target.task, targets.spelling_of(session.config).of(frame)
    expected, present = session.rows.table["label"].to_numpy(), places >= 0
    for name in dict.fromkeys(filter(None, (find_column(name, frame) for name in (session.config.target, *_LABELS)))):
        if frame.shape[1] == 1 or (task.classes and frame[name].head(2000).nunique() > 3 * len(task.classes)):
            continue
        column = frame.pop(name)
        try:
            found = labels.read_labels(column, task.classes, spelling)
        except UserError as error:  # notebooks often save the labels as they encoded them: 0, 1, …
            try:
                found = labels.read_labels(column, tuple(map(str, range(len(task.classes)))), spelling)
            except UserError:
                raise UserError(f"{label}: {error}") from error
        if wrong := int((~np.isclose(found[places[present]], expected[present], rtol=1e-6)).sum()):
            raise UserError(
                f"In {label}, {name!r} differs from the workspace's labels in {wrong:,} of {present.sum():,} "
                "rows. It is for other rows, or in another order."
            )


def _check_folds(session: Session, frame: pd.DataFrame, places: np.ndarray, files: Files, label: str) -> list[str]:
    """Takes a fold column out of the frame, and returns the marks that the candidate gets."""
    name = next(
        filter(None, (find_column(name, frame) for name in (session.config.fold_column or "fold", *_FOLDS))), None
    )
    if name is None:
        return ["unknown folds"]
    ours = session.rows.folds.of_row
    theirs = pd.factorize(frame.pop(name), use_na_sentinel=False)[0][places[ours >= 0]]
    if len(np.unique(theirs * 1000 + ours[ours >= 0])) == len(np.unique(theirs)) == len(session.rows.folds):
        return []
    if not files.allow_other_folds:
        raise UserError(
            f"{label} was made on other folds than the workspace's, which flatters a stack. Train on those of "
            "`harness folds`, or add --allow-other-folds."
        )
    return ["other folds"]


def _values(
    session: Session, frame: pd.DataFrame, columns: list[str], rows: np.ndarray, needed: np.ndarray, label: str
) -> np.ndarray:
    spelling = cells.Spelling(decimal=session.config.decimal).of(frame)
    values = np.column_stack([np.append(cells.numbers(frame[name], spelling), np.nan)[rows] for name in columns])
    if (gaps := np.isnan(values).any(axis=1) & needed).any():
        raise UserError(
            f"{label} has no finite {columns[0]!r} in {gaps.sum():,} row(s): data rows "
            f"{examples(rows[gaps] + 1)}. Every row needs a prediction."
        )
    return values


def _test_side(session: Session, source: Any) -> tuple[pd.DataFrame, dict[str, Any], str | None]:
    """The test predictions, and what ties them to rows: their ids, or the test table as it is now."""
    label, config = _label(source, "The test predictions"), session.config
    frame, ids = _read(session, source)
    if config.test is None:
        frame.attrs.pop("indexes")
        return frame, {"ids": None if ids is None else pa.array(ids), "table": None}, None
    wanted, count = session.test_ids
    everything = np.ones(count, bool)
    places, note = _places(frame, ids, wanted, everything, everything, label)
    tie = (
        {"ids": None, "table": hash_of_file(session.root / config.test)}
        if wanted is None
        else {"ids": pa.array(wanted), "table": None}
    )
    return frame.take(places).reset_index(drop=True), tie, note


def submissions(session: Session, files: Files) -> list[Submission]:
    """One for each model in the file."""
    rows, task, label = session.rows, session.data.target.task, _label(files.oof, "The OOF predictions")
    frame, ids = _read(session, files.oof)
    needed = rows.folds.of_row >= 0
    places, note = _places(frame, ids, session.ids, needed, rows.open, label)
    _check_labels(session, frame, places, label)
    marks = _check_folds(session, frame, places, files, label)
    others = [
        found for role, name in session.config.roles.items() if role != "target" and (found := find_column(name, frame))
    ]
    frame = frame.drop(columns=others)
    models = scales.find_models(frame, task, label)
    test, tie, test_note = _test_side(session, files.test) if files.test is not None else (None, {}, None)
    test_label = _label(files.test, "The test predictions")
    if test is not None:
        test = test.drop(columns=[found for name in others if (found := find_column(name, test))])
        test_columns = scales.match_models(models, scales.find_models(test, task, test_label), test_label)
    made = []
    for model, columns in models.items():
        raw = _values(session, frame, columns, places, needed, label)
        scale = scales.Scale.of(raw[needed], task)
        values = scale.apply(raw, int(needed.sum()))
        recipe: dict[str, Any] = {"test": None, "holdout": None}
        notes = [text for text in (note, test_note, scale.note) if text]
        if test is not None:
            raw_test = _values(
                session, test, test_columns[model], np.arange(len(test)), np.ones(len(test), bool), test_label
            )
            scale.require_same(raw[needed], raw_test, test_label)
            recipe["test"] = tie | {"values": scale.apply(raw_test, len(test))}
        if not rows.open.all() and not np.isnan(values[~rows.open]).any():
            recipe["holdout"] = values[~rows.open]
            notes.append(
                "It predicts the holdout too. Unless its model never trained on those rows, they are no longer sealed."
            )
        values[~needed] = np.nan
        oof, name = values[rows.open], files.name if len(models) == 1 else model
        key = hash_of(session.data.rows_hash, oof, marks, (recipe["test"] or {}).get("values"))
        attempt = Attempt(name, key, origin="imported", family="imported", marks=marks, notes=notes)
        params = {"file": label, "column": ", ".join(columns), "scale": scale.kind}
        made.append(Submission(attempt, recipe, Predictions(oof, scale.calibrated), params, trusted=files.trusted))
    return made
