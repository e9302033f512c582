"""Someone else's predictions: aligning a file with the workspace's rows, and checking what it claims."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.core.errors import UserError, examples
from harness.core.files import existing, hash_of, hash_of_file
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.core.target import Labels, times_exposure
from harness.dataset import labels, targets
from harness.importing import scales, units
from harness.importing.pairing import stem
from harness.prediction.imported import Imported
from harness.prediction.node import Applicant
from harness.session.tables import Tables
from harness.tables.cells import NUMBER
from harness.tables.ids import align, id_text
from harness.tables.reading import SUFFIXES, UNNAMED, Table, find_column
from harness.tables.schema import Column
from harness.tables.values import Reader

_LABELS, _FOLDS = (("target", "label", "y", "y_true", "true", "actual"), ("fold", "kfold", "fold_id", "cv_fold"))
_INDEXES = ("index", "id", "row_id", "rownames")


@dataclass(frozen=True)
class Files:
    name: str
    oof: Any
    test: Any = None
    allow_other_folds: bool = False
    scale: str | None = None


def is_predictions(what: object) -> bool:
    if isinstance(what, str | os.PathLike):
        return Path(what).suffix.lower() in SUFFIXES
    return isinstance(what, pd.DataFrame | pd.Series | np.ndarray) or hasattr(what, "__arrow_c_stream__")


def names_predictions(path: str) -> bool:
    """Whether a workspace's own table doubles as a predictions file, as oof_x.csv does and train.csv doesn't."""
    return bool(re.search(r"(?<![a-z])(oof|preds?|predictions?)(?![a-z])", Path(path).name, re.I))


def name_of(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return stem(existing(source))
    is_series = getattr(source, "ndim", 1) == 1 and not hasattr(source, "columns")
    return str((is_series and getattr(source, "name", None)) or "imported")


@dataclass(frozen=True)
class _File:
    frame: pd.DataFrame  # without its id and index columns
    ids: pd.Series | None
    indexes: list[pd.Series]
    reader: Reader
    label: str

    def numbers(self, name: str) -> np.ndarray:
        return self.reader.read(self.frame, Column(name, NUMBER)).astype(np.float64)


def _read(tables: Tables, source: Any, default_label: str) -> _File:
    # The header and the delimiter that were given for the training table say nothing of someone else's file.
    table = Table(source, replace(targets.reading_of(tables.config), header=None, delimiter=None))
    frame, ids = table.frame.copy(deep=False), None
    if found := tables.config.id and (find_column(tables.config.id, frame) or find_column("id", frame)):
        ids = frame.pop(found)
    indexes = [name for name in frame if name.startswith(UNNAMED) or name.lower() in _INDEXES or name in table.indexes]
    indexes = indexes if len(indexes) < frame.shape[1] else []
    index_texts = [id_text(frame.pop(name)) for name in indexes]
    reader = Reader(table, [Column(name, NUMBER) for name in frame])
    return _File(frame, ids, index_texts, reader, table.label if table.path else default_label)


def _places(
    file: _File, wanted: pd.Series | None, needed: np.ndarray, also: np.ndarray
) -> tuple[np.ndarray, str | None]:
    """For each row of the table, its row in the file or -1; and a note where ids didn't decide that."""
    frame, ids, indexes, label = file.frame, file.ids, file.indexes, file.label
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


def _check_labels(tables: Tables, file: _File, places: np.ndarray) -> None:
    """Takes label columns out of the frame. A column named after the target may hold the predictions."""
    task, frame, label = tables.data.target.task, file.frame, file.label
    expected, present = tables.rows.table["label"].to_numpy(), places >= 0
    for name in dict.fromkeys(filter(None, (find_column(name, frame) for name in (tables.config.target, *_LABELS)))):
        if frame.shape[1] == 1 or (task.classes and frame[name].head(2000).nunique() > 3 * len(task.classes)):
            continue
        found = _class_numbers(frame[name], task.classes, label) if task.classes else file.numbers(name)
        del frame[name]
        if wrong := int((~np.isclose(found[places[present]], expected[present], rtol=1e-6)).sum()):
            raise UserError(
                f"In {label}, {name!r} differs from the workspace's labels in {wrong:,} of {present.sum():,} "
                "rows. It is for other rows, or in another order."
            )


def _class_numbers(column: pd.Series, classes: tuple[str, ...], label: str) -> np.ndarray:
    try:
        return labels.read_classes(column, classes)
    except UserError as error:  # notebooks often save the labels as they encoded them: 0, 1, …
        try:
            return labels.read_classes(column, tuple(map(str, range(len(classes)))))
        except UserError:
            raise UserError(f"{label}: {error}") from error


def _check_folds(tables: Tables, frame: pd.DataFrame, places: np.ndarray, files: Files, label: str) -> list[str]:
    """Takes a fold column out of the frame, and returns the marks that the candidate gets."""
    name = next(
        filter(None, (find_column(name, frame) for name in (tables.config.fold_column or "fold", *_FOLDS))), None
    )
    if name is None:
        return ["unknown folds"]
    ours = tables.rows.folds.of_row
    theirs = pd.factorize(frame.pop(name), use_na_sentinel=False)[0][places[ours >= 0]]
    if len(np.unique(theirs * 1000 + ours[ours >= 0])) == len(np.unique(theirs)) == len(tables.rows.folds):
        return []
    if not files.allow_other_folds:
        raise UserError(
            f"{label} was made on other folds than the workspace's, which flatters a stack. Train on those of "
            "`harness folds`, or add --allow-other-folds."
        )
    return ["other folds"]


def _values(file: _File, columns: list[str], rows: np.ndarray, needed: np.ndarray) -> np.ndarray:
    values = np.column_stack([np.append(file.numbers(name), np.nan)[rows] for name in columns])
    if (gaps := np.isnan(values).any(axis=1) & needed).any():
        raise UserError(
            f"{file.label} has no finite {columns[0]!r} in {gaps.sum():,} row(s): data rows "
            f"{examples(rows[gaps] + 1)}. Every row needs a prediction."
        )
    return values


@dataclass(frozen=True)
class _TestSide:
    file: _File
    places: np.ndarray  # for each row of the test table, its row in the file
    tie: dict[str, Any]  # what ties the values to rows: their ids, or the test table as it is now
    note: str | None

    def values(self, columns: list[str]) -> np.ndarray:
        return _values(self.file, columns, self.places, np.ones(len(self.places), bool))


def _test_side(tables: Tables, source: Any) -> _TestSide:
    file, config = _read(tables, source, "The test predictions"), tables.config
    if config.test is None:
        tie = {"ids": None if file.ids is None else pa.array(file.ids), "table": None}
        return _TestSide(file, np.arange(len(file.frame)), tie, None)
    wanted, count = tables.test_ids
    everything = np.ones(count, bool)
    places, note = _places(file, wanted, everything, everything)
    if wanted is None:
        return _TestSide(file, places, {"ids": None, "table": hash_of_file(tables.root / config.test)}, note)
    return _TestSide(file, places, {"ids": pa.array(wanted), "table": None}, note)


def _models(tables: Tables, file: _File) -> dict[str, list[str]]:
    """Each model's columns, once those with a job in the workspace are set aside."""
    jobs = [name for role, name in tables.config.roles.items() if role != "target"]
    found = {find_column(name, file.frame) for name in jobs}
    frame = file.frame[[name for name in file.frame if name not in found] or list(file.frame)[-1:]]
    return scales.find_models(frame, file.reader, tables.data.target.task, file.label)


def applicants(tables: Tables, files: Files) -> list[Applicant]:
    """One for each model in the file."""
    rows = tables.rows
    file = _read(tables, files.oof, "The OOF predictions")
    needed = rows.folds.of_row >= 0
    places, note = _places(file, tables.ids, needed, rows.open)
    _check_labels(tables, file, places)
    marks = _check_folds(tables, file.frame, places, files, file.label)
    models = _models(tables, file)
    test = _test_side(tables, files.test) if files.test is not None else None
    test_columns = scales.match_models(models, _models(tables, test.file), test.file.label) if test else {}
    made = []
    for model, columns in models.items():
        raw = _values(file, columns, places, needed)
        test_values = test.values(test_columns[model]) if test else None
        scale = scales.Scale.of(raw[needed], _scored(tables), files.scale, file.label)
        node, oof = _on_our_scale(tables, scale, raw, test, test_values)
        notes = [text for text in (note, test and test.note, scale.note) if text]
        if node.holdout is not None:
            notes.append(
                "It predicts the holdout too. Unless its model never trained on those rows, they are no longer sealed."
            )
        key = hash_of(tables.data.rows_hash, oof, marks, node.test and node.test["values"])
        name = files.name if len(models) == 1 else model
        attempt = Attempt(name, key, origin=node.kind, family=node.kind, marks=marks, notes=notes)
        params = {"file": file.label, "column": ", ".join(columns), "scale": scale.kind}
        made.append(Applicant(attempt, node.itself, Predictions(oof, scale.calibrated), params=params))
    return made


def _scored(tables: Tables) -> Labels:
    """The labels of the rows that have OOF predictions."""
    return tables.data.target.take(tables.data.folds.of_row >= 0)


def _on_our_scale(
    tables: Tables, scale: scales.Scale, raw: np.ndarray, test: _TestSide | None, raw_test: np.ndarray | None
) -> tuple[Imported, np.ndarray]:
    """One model's node and OOF predictions, from its values for every row of the training and the test table."""
    is_open, needed = tables.rows.open, tables.rows.folds.of_row >= 0
    values = scale.apply(raw, int(needed.sum()))
    node = Imported(task=tables.rows.task, per_exposure=scale.kind == "rate")
    if test and raw_test is not None:
        scale.require_same(raw[needed], raw_test, test.file.label)
        units.require_same(scale.kind, raw[needed], _scored(tables), raw_test, tables.test_exposure, test.file.label)
        node = replace(node, test=test.tie | {"values": scale.apply(raw_test, len(raw_test))})
    if not is_open.all() and not np.isnan(values[~is_open]).any():
        node = replace(node, holdout=values[~is_open])
    values[~needed] = np.nan
    return node, times_exposure(values[is_open], tables.data.target.exposure if node.per_exposure else None)
