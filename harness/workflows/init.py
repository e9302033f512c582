"""`init`: reads a table, says what it understood, and makes the folder a workspace."""

import os
import shutil
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import harness
from harness.core.errors import UserError
from harness.core.files import hash_of, whole_file, write_whole
from harness.core.metrics import METRICS, Metric, built_in
from harness.parts import usercode
from harness.storage.config import FILE, Config, read_config, write_config
from harness.storage.stores import require_usable_path
from harness.tables import labels
from harness.tables.cells import KINDS, conform, typed_kinds
from harness.tables.reading import Source, column_of, existing, find_column, read_chunks, read_table
from harness.training.data import TrainingData
from harness.workflows import dataset, targets
from harness.workflows.inspection import suspicious
from harness.workflows.session import Session


@dataclass(frozen=True)
class Understanding:
    config: Config
    lines: list[str]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*self.lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def starters_folder() -> Path:
    """In a wheel the repository's `candidates/` is package data; in a checkout it lies beside the package."""
    package = Path(harness.__file__).parent
    return package / "starters" if (package / "starters").is_dir() else package.parent / "candidates"


def init(root: Path, train: Source | None, new: bool, options: dict[str, Any]) -> Understanding:
    """Nothing is written until everything has been read and checked."""
    require_usable_path(root)
    old = read_config(root) if (root / FILE).exists() else None
    if train is None:
        if old is None or not new:
            raise UserError("Name the training table and its target: harness init TRAIN --target COL.")
        train = root / old.train
        options = vars(old) | ({"test": root / old.test} if old.test else {}) | options
    frame = read_table(train)
    files: dict[str, Any] = {}  # what will be saved in the workspace
    if not len(frame):
        raise UserError("The training table has no rows.")
    if not options.get("target"):
        raise UserError("Name the column to predict with --target.")
    test = options.get("test")
    options |= {
        "train": _place(root, train, "train", files),
        "test": None if test is None else _place(root, test, "test", files),
    }
    config, metric = _settle(root, frame, options, files)
    dataset.require_matches(frame, config.drop + config.categorical)
    data, rows = dataset.build(frame, config, metric, None)
    leaks, notes = suspicious(data.frame, data.target, config.time)
    notes = [
        f"{name!r} is left out: {why}. To use it, take it off `drop` in {FILE}." for name, why in leaks.items()
    ] + notes
    kept = [name for name in data.frame if name not in leaks]
    data = replace(data, frame=data.frame[kept], column_hashes={name: data.column_hashes[name] for name in kept})
    positive = data.target.task.classes[1] if config.task == "binary" else None
    config = replace(config, drop=(*config.drop, *leaks), columns=typed_kinds(data.frame), positive=positive)
    rows.identity["settings"] |= {"positive": positive} if positive else {}
    config = replace(config, experiment=f"{config.target[:60]}-{hash_of(rows.identity)[:6]}")
    if test is not None:
        notes += _check_test(next(read_chunks(test, 10_000)), config)
    if old and old.experiment != config.experiment and not new:
        raise UserError(
            f"This folder already holds the stack {old.experiment!r}, on other rows or settings. Add --new to start "
            f"another one here; the old one stays in MLflow, and its {FILE} is kept."
        )
    if old:
        config = _beside_old(root, old, config, new, options)
    _write(root, config, files)
    Session(root).adopt(data, rows)
    return Understanding(config, _describe(config, data, rows, metric), notes)


def _place(root: Path, source: Source, role: str, files: dict[str, Any]) -> str:
    """The path that the configuration holds. A DataFrame is saved in the workspace, named by its content."""
    if isinstance(source, str | os.PathLike):
        path = existing(source).resolve()
        return str(path.relative_to(root) if path.is_relative_to(root) else path)
    frame = read_table(source)
    frame = frame.astype({name: "str" for name, dtype in frame.dtypes.items() if dtype == "object"})
    digest = hash_of(pd.util.hash_pandas_object(frame).to_numpy(), list(frame))[:8]
    files[name := f"data/{role}-{digest}.parquet"] = frame
    return name


def _settle(root: Path, frame: pd.DataFrame, options: dict[str, Any], files: dict[str, Any]) -> tuple[Config, Metric]:
    """Fills in the task, the metric and the spelling, where the user left them open."""
    given, task = options.pop("metric", None), options.pop("task", None)
    options["positive"] = None if options.get("positive") is None else str(options["positive"])
    options["experiment"] = "named once the rows are known"
    config = Config(**options)
    names = {role: str(column_of(frame, name).name) for role, name in config.roles.items()}
    if list(names.values()).count(names["target"]) > 1:
        raise UserError(f"{names['target']!r} is the target, so it can't have another job too.")
    spelling = targets.spelling_of(config).of(frame)
    if task is None:
        task = (
            "regression"
            if config.exposure or _only_for_amounts(given)
            else labels.infer_kind(frame[names["target"]], spelling)
        )
    if given is None:
        given = {"binary": "gini", "multiclass": "logloss"}.get(task, "rmse")
        if config.exposure and task == "regression":
            given = "tweedie" if (labels.amounts(frame[names["target"]], spelling, "label") % 1).any() else "poisson"
    found: dict[str, Any] = names | {
        "task": task,
        "decimal": config.decimal
        or (spelling.decimal if spelling.decimal == "," or spelling.delimiter == ";" else None),
    }
    config = replace(config, day_first=spelling.day_first, **found)
    if isinstance(given, str):
        metric = targets.metric_of(root, replace(config, metric=given))
        return replace(config, metric=metric.name if METRICS.get(metric.name) is metric else given), metric
    metric = targets.declared(given, getattr(getattr(given, "function", given), "__name__", "metric").strip("<>"))
    files[name := f"data/metric-{usercode.Contents(metric).digest[:8]}.pkl"] = usercode.dumps(metric)
    return replace(config, metric=name), metric


def _only_for_amounts(metric: Any) -> bool:
    try:
        return isinstance(metric, str) and built_in(metric, "regression").tasks == ("regression",)
    except UserError:
        return False


def _check_test(test: pd.DataFrame, config: Config) -> list[str]:
    present = {name: kind for name, kind in config.columns.items() if find_column(name, test)}
    conform(test, present, targets.spelling_of(config).of(test))
    if config.id:
        column_of(test, config.id, "column in the test table named")
    absent = [name for name in config.columns if name not in present]
    return (
        [f"The test table lacks {', '.join(map(repr, absent))}. Models that use them can't predict it: --drop them."]
        if absent
        else []
    )


def _beside_old(root: Path, old: Config, config: Config, new: bool, options: dict[str, Any]) -> Config:
    """The user's own settings carry over. A new stack gets a new name, and the old file is kept."""
    carried = ("margin", "cores", "fit_time_limit", "cache_gb", "tracking_uri", "optuna_storage", "test")
    config = replace(config, **{name: getattr(old, name) for name in carried if options.get(name) is None})
    if new:
        kept = len(list(root.glob("harness.*.toml"))) + 1
        while (root / f"harness.{kept}.toml").exists():
            kept += 1
        shutil.copy(root / FILE, root / f"harness.{kept}.toml")
        config = replace(config, experiment=f"{config.experiment}-{kept + 1}")
    return config


def _write(root: Path, config: Config, files: dict[str, Any]) -> None:
    for name, content in files.items():
        with whole_file(root / name, durable=True) as scratch:
            scratch.write_bytes(content) if isinstance(content, bytes) else content.to_parquet(scratch, index=False)
    if not (root / FILE).exists():
        for starter in starters_folder().glob("*.py"):
            if not (root / "candidates" / starter.name).exists():
                write_whole(root / "candidates" / starter.name, starter.read_bytes())
    write_config(root, config)


def _describe(config: Config, data: TrainingData, rows: dataset.Rows, metric: Metric) -> list[str]:
    task, y = data.target.task, data.target.y
    if task.kind == "binary":
        what = f"positive class {task.classes[1]!r} in {y.mean():.2%} of rows"
    elif task.kind == "multiclass":
        what = ", ".join(f"{name!r} {share:.1%}" for name, share in zip(task.classes, np.bincount(y) / len(y)))
        what += " (for amounts, use --task regression)" if all(name.isdigit() for name in task.classes) else ""
    else:
        what = f"mean {y.mean():.6g}, from {y.min():.6g} to {y.max():.6g}"
    how = "random" if task.kind == "regression" else "stratified"
    for role, wording in (("group", "grouped by"), ("time", "in order of"), ("fold_column", "from")):
        how = f"{wording} {config.roles[role]!r}" if role in config.roles else how
    sealed = len(rows.table) - len(y)
    lines = [
        f"Rows      {len(rows.table):,}" + (f", of which {sealed:,} are sealed as the holdout" if sealed else ""),
        f"Target    {config.target!r}: {task.kind}, {what}",
        f"Metric    {metric.name} ({'higher' if metric.greater_is_better else 'lower'} is better)",
        f"Folds     {len(data.folds)}, {'one per environment' if config.leave_environment_out else how}",
    ]
    lines += [
        f"{role.capitalize():<10}{config.roles[role]!r}"
        for role in ("id", "weight", "exposure", "environment")
        if role in config.roles
    ]
    for kind, heading in zip(KINDS, ("Numbers", "Categories", "Dates")):
        names = [name for name, its_kind in config.columns.items() if its_kind == kind]
        shown = [f"{name} ({len(data.frame[name].cat.categories):,})" if kind == "category" else name for name in names]
        lines += [f"{heading:<10}{', '.join(shown)}"] if names else []
    return [f"{line[:10]} {line[10:].lstrip()}" for line in lines]
