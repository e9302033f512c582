"""`init`: reads a table, says what it understood, and makes the folder a workspace."""

import threading
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

import harness
from harness import usercode
from harness.config import FILE, FORMAT, Config, write_config
from harness.core.errors import UserError, examples
from harness.core.files import hash_of, write_whole
from harness.core.metrics import METRICS, Metric, built_in
from harness.dataset import building, inspection, labels, targets
from harness.dataset.copies import Copies
from harness.dataset.rows import Rows
from harness.dataset.training_data import TrainingData
from harness.dataset.understanding import Understanding, describe
from harness.prediction.intake import Intake
from harness.session import Session
from harness.storage.experiments import experiment_name
from harness.storage.local import require_usable_path
from harness.tables.cells import NUMBER, as_text, typed_kinds
from harness.tables.reading import Source, Table, column_of, find_column
from harness.tables.schema import Column, kind_of
from harness.tables.values import Reader
from harness.usercode.contents import Contents
from harness.workflows.reinit import Earlier

TEST_ROWS = 10_000  # that are checked
Files = dict[str, bytes]  # what will be saved in the workspace, by path


def starters_folder() -> Path:
    """In a wheel the repository's `candidates/` is package data; in a checkout it lies beside the package."""
    package = Path(harness.__file__).parent
    return package / "starters" if (package / "starters").is_dir() else package.parent / "candidates"


def init(root: Path, train: Source | None, new: bool, given: dict[str, Any]) -> Understanding:
    """Nothing is written until everything has been read and checked. A workspace's own settings are kept."""
    require_usable_path(root)
    earlier = Earlier(root) if (root / FILE).exists() else None
    if train is None and earlier is None:
        raise UserError("Name the training table and its target: harness init TRAIN --target COL.")
    options = earlier.under(given) if earlier else dict(given)
    if not options.get("target"):
        raise UserError("Name the column to predict with --target.")
    # The folds need scikit-learn, whose import takes as long as reading a large table.
    threading.Thread(target=import_module, args=["sklearn.model_selection"]).start()
    files: Files = {}
    test = options.pop("test", None)
    train = root / earlier.config.train if earlier and train is None else train
    table, test_table, config = _tables(root, train, test, options, files)
    notes: list[str] = []
    if earlier and new:
        config, notes = earlier.without_absent_columns(config, table.frame, given)
    config, metric = _settle(root, table, config, options, files)
    named = replace(config, **{name: given.get(name, ()) for name in ("drop", "categorical", "text")})
    building.require_matches(table.frame, named.drop + named.categorical + named.text)

    stored = earlier.rows if earlier and not new else None
    labelled = building.read_labelled(table, config, metric, None)
    config = replace(config, positive=labelled.target.task.classes[1] if config.task == "binary" else None)
    if earlier and stored:
        config, labelled = earlier.same_stack(config, labelled, metric)
    left_out = _to_leave_out(labelled, config, earlier)
    notes += [_left_out_note(name, why) for name, why in left_out.items()]
    labelled = labelled.without(left_out)
    config = replace(config, drop=(*config.drop, *left_out), columns=typed_kinds(labelled.features))
    rows, copies = (stored, None) if stored else building.new_rows(labelled, config, metric)
    data = building.training_data(labelled, rows, config)
    notes += _notes(data, labelled.table, test_table, config) + _note_on_copies(copies, rows, config)

    if not stored:
        was_left_out = earlier.inferred.get("left_out", []) if earlier else []
        chosen = {name: kind for name, kind in config.columns.items() if name not in options.get("columns", {})}
        rows = replace(rows, inferred={"kinds": chosen, "left_out": [*was_left_out, *left_out]})
        config = replace(config, experiment=experiment_name(rows.identity), format=FORMAT)
    if earlier:
        config = earlier.make_way(config, new)
    _write(root, config, files)
    Session(root).tables.adopt(data, rows)
    return Understanding(config, describe(config, data, rows, metric), notes)


def _tables(
    root: Path, train: Source, test: Source | None, options: dict[str, Any], files: Files
) -> tuple[Table, Table | None, Config]:
    """The two tables, and the options as a configuration that names them. Task and metric are still open."""
    settings: dict[str, Any] = options | {
        "task": "binary",
        "metric": "gini",
        "experiment": "unnamed",
        "train": "unsaved",
    }
    if options.get("positive") is not None:
        settings["positive"] = str(options["positive"])
    config = Config(**settings)
    table = Table(train, targets.reading_of(config))
    if not len(table.frame):
        raise UserError("The training table has no rows.")
    config = replace(config, train=_place(root, table, "train", files))
    if test is None:
        return table, None, config
    test_table = Table(test, targets.reading_of(config, for_test=True), TEST_ROWS)
    config = replace(config, test=_place(root, test_table, "test", files))
    if config.test == config.train and config.sheet and not config.test_sheet:
        raise UserError("The training and test tables are in one workbook. Name the test table's with --test-sheet.")
    return table, test_table, config


def _place(root: Path, table: Table, role: str, files: Files) -> str:
    """The path that the configuration holds. A table in memory is saved in the workspace, named by its content."""
    if table.path:
        path = table.path.resolve()
        return str(path.relative_to(root) if path.is_relative_to(root) else path)
    frame = table.frame
    objects = {
        name: kind_of(cells) for name, cells in frame.items() if cells.dtype == object or cells.dtype.kind == "c"
    }
    frame = frame.drop(columns=[name for name, kind in objects.items() if kind is None])
    # Parquet can't mix types in a column.
    mixed = [name for name, kind in objects.items() if kind and frame[name].dropna().map(type).nunique() > 1]
    frame = frame.assign(**{name: as_text(frame[name]) for name in mixed})
    content = (frame.set_index(table.indexes) if table.indexes else frame).to_parquet()
    files[name := f"data/{role}-{hash_of(content)[:8]}.parquet"] = content
    return name


def _settle(root: Path, table: Table, config: Config, options: dict[str, Any], files: Files) -> tuple[Config, Metric]:
    """Fills in the columns' own names, and the task and the metric where the user left them open."""
    given, task = options.get("metric"), options.get("task")
    names: dict[str, Any] = {role: str(column_of(table.frame, name).name) for role, name in config.roles.items()}
    if list(names.values()).count(names["target"]) > 1:
        raise UserError(f"{names['target']!r} is the target, so it can't have another job too.")
    if task is None:
        for_amounts = config.exposure or _only_for_amounts(given)
        task = "regression" if for_amounts else labels.infer_kind(table.frame[names["target"]], table.has_types)
    config = replace(config, task=task, **names)
    if given is None:
        given = {"binary": "gini", "multiclass": "logloss"}.get(task, "rmse")
        if config.exposure and task == "regression":
            reader = Reader(table, building.feature_columns(table, config)[0], table.reading)
            amounts = targets.filled(reader, table.frame, Column(config.target, NUMBER), "label")
            given = "tweedie" if (amounts % 1).any() else "poisson"
    if isinstance(given, str):
        metric = targets.metric_of(root, replace(config, metric=given))
        return replace(config, metric=metric.name if METRICS.get(metric.name) is metric else given), metric
    metric = targets.declared(given, getattr(getattr(given, "function", given), "__name__", "metric").strip("<>"))
    files[name := f"data/metric-{Contents(metric).digest[:8]}.pkl"] = usercode.dumps(metric)
    return replace(config, metric=name), metric


def _only_for_amounts(metric: Any) -> bool:
    try:
        return isinstance(metric, str) and built_in(metric, "regression").tasks == ("regression",)
    except UserError:
        return False


def _to_leave_out(labelled: building.Labelled, config: Config, earlier: Earlier | None) -> dict[str, str]:
    """Columns that leak or can't be read, with the reason. A leak that the user has let back in stays in."""
    leaks = inspection.find_leaks(labelled.features, labelled.target, config.time)
    leaks = {name: why for name, why in leaks.items() if not (earlier and earlier.has_let_in(name))}
    if earlier and earlier.config.target in labelled.features and earlier.config.target != config.target:
        leaks[earlier.config.target] = "it was the last stack's target"
    return leaks | dict.fromkeys(labelled.nested, "")


def _left_out_note(name: str, why: str) -> str:
    if not why:
        return f"{name!r} is left out: it holds lists or other nested values. To use them, spread them over columns."
    return f"{name!r} is left out: {why}. To use it, take it off `drop` in {FILE}."


def _notes(data: TrainingData, table: Table, test: Table | None, config: Config) -> list[str]:
    notes, first_test_rows = [], pd.DataFrame()
    if table.encoding == "cp1252" and not config.encoding:
        notes.append(f"{table.label} isn't UTF-8, so it was read as Windows-1252. For another, use --encoding.")
    if test is not None:
        cells = next(test.chunks())
        if config.id:
            column_of(cells, config.id, "column in the test table named")
        present = [column for column in data.schema.values() if find_column(column.name, cells)]
        if absent := [name for name, column in data.schema.items() if column not in present]:
            notes.append(
                f"The test table lacks {examples(absent, 20)}. Models that use them can't predict it: --drop them."
            )
        intake = Intake(test, present, None)
        first_test_rows = intake.take(cells).frame(present)
        notes += [f"The test table differs. {finding}" for finding in intake.findings()]
    return inspection.notes_on(data.frame, data.target, first_test_rows, config) + notes


def _note_on_copies(copies: Copies | None, rows: Rows, config: Config) -> list[str]:
    if copies is None:
        return []
    found = f"{copies.count:,} rows ({copies.count / len(rows.table):.0%}) are exact copies of others."
    if "group" in rows.table:
        return [
            f"{found} Copies share a fold and the holdout. If new rows will be such copies too, use --split-copies."
        ]
    return [f"{found} Where a fold parts them, scores flatter every model that can memorize rows."]


def _write(root: Path, config: Config, files: Files) -> None:
    for name, content in files.items():
        write_whole(root / name, content, durable=True)
    if not (root / FILE).exists():
        for starter in starters_folder().glob("*.py"):
            if not (root / "candidates" / starter.name).exists():
                write_whole(root / "candidates" / starter.name, starter.read_bytes())
    write_config(root, config)
