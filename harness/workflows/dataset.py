"""From the configured table to labels, folds and features, checked against the rows that were stored."""

import json
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError, examples, unknown
from harness.core.files import hash_of, whole_file
from harness.core.folds import HOLDOUT, Folds
from harness.core.metrics import Metric
from harness.core.target import Task
from harness.storage.config import FILE, Config
from harness.tables import cells, labels
from harness.tables.ids import id_text, require_unique
from harness.tables.reading import UNNAMED, column_of, find_column
from harness.training.data import TrainingData
from harness.workflows.splits import make_folds
from harness.workflows.targets import numbered, read_target, spelling_of, task_of

_FIXED = (
    "target",
    "task",
    "positive",
    "tweedie_power",
    "id",
    "weight",
    "exposure",
    "group",
    "time",
    "environment",
    "leave_environment_out",
    "fold_column",
    "folds",
    "holdout",
    "seed",
)
NEW_STACK = (
    f"Put it back, or start a new stack with `harness init --new`; the old one stays in MLflow, and its {FILE} is kept."
)


def feature_kinds(frame: pd.DataFrame, config: Config) -> dict[str, str]:
    """Time stays a feature; the other columns with a job never are."""
    spelling = spelling_of(config).of(frame)
    taken = {find_column(name, frame) for role, name in config.roles.items() if role != "time"} | {
        frame.attrs.get("index")
    }
    dropped, categorical = (_matches(frame, patterns) for patterns in (config.drop, config.categorical))
    declared = {find_column(name, frame): (name, kind) for name, kind in config.columns.items()}
    kinds = {}
    for column in frame.columns:
        if column not in taken | dropped and not column.startswith(UNNAMED):
            name, kind = declared.get(column, (column, None))
            kinds[name] = cells.CATEGORY if column in categorical else kind or cells.kind_of(frame[column], spelling)
    return kinds


def _matches(frame: pd.DataFrame, patterns: tuple[str, ...]) -> set[str]:
    found = set()
    for pattern in patterns:
        exact = find_column(pattern, frame)
        found |= {exact} if exact else {name for name in frame.columns if fnmatchcase(name, pattern)}
    return found


def require_matches(frame: pd.DataFrame, patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        if not _matches(frame, (pattern,)):
            raise unknown("column", pattern, list(frame.columns))


@dataclass(frozen=True)
class Rows:
    """What a stack is tied to: every row's id, label and fold, and the settings that gave them meaning."""

    table: pd.DataFrame
    identity: dict[str, Any]

    def save(self, path: Path) -> None:
        table = self.table.copy(deep=False)
        table.attrs = {"identity": json.dumps(self.identity)}
        with whole_file(path, durable=True) as scratch:
            table.to_parquet(scratch, index=False)

    @classmethod
    def load(cls, path: Path) -> "Rows":
        table = pd.read_parquet(path)
        return cls(table, json.loads(table.attrs["identity"]))

    @property
    def folds(self) -> Folds:
        return Folds(self.table["fold"].to_numpy(), bool(self.identity["settings"].get("time")))

    @property
    def open(self) -> np.ndarray:
        """A mask of the rows outside the holdout."""
        return self.table["fold"].to_numpy() != HOLDOUT


def task_from(identity: dict[str, Any]) -> Task:
    return Task(**identity["task"] | {"classes": tuple(identity["task"]["classes"])})


def require_same_settings(identity: dict[str, Any], config: Config, metric: Metric | None = None) -> None:
    before = identity["settings"]
    now = {name: getattr(config, name) for name in _FIXED}
    changed = [name for name in _FIXED if str(before.get(name)) != str(now[name]) and before.get(name) != now[name]]
    if metric and (metric.name, metric.greater_is_better) != (identity["metric"], identity["greater_is_better"]):
        changed.append("metric")
    if changed:
        raise UserError(
            f"{FILE}: {examples(changed)} changed since this stack began, so its scores wouldn't compare. {NEW_STACK}"
        )


def build(frame: pd.DataFrame, config: Config, metric: Metric, stored: Rows | None) -> tuple[TrainingData, Rows]:
    if not len(frame):
        raise UserError(f"{Path(config.train).name} has no rows.")
    for name in config.roles.values():
        column_of(frame, name)
    task = replace(task_from(stored.identity), floor=0.0) if stored else task_of(frame, config, metric)
    try:
        target, environments = read_target(frame, config, task)
    except UserError as error:
        raise UserError(f"{error} {NEW_STACK}" if stored else str(error)) from error
    ids = id_text(column_of(frame, config.id)) if config.id else None
    prints = {
        "rows": hash_of(
            len(frame), ids is not None and pd.util.hash_pandas_object(ids, index=False, categorize=False).to_numpy()
        )
    }
    prints |= {
        "labels" if name == "y" else name: hash_of(value)
        for name, value in vars(target).items()
        if isinstance(value, np.ndarray)
    }
    if config.fold_column:
        prints["folds"] = hash_of(numbered(column_of(frame, config.fold_column), "fold")[0])
    if stored and (changed := [name for name, value in prints.items() if stored.identity["prints"].get(name) != value]):
        raise UserError(f"The {changed[0]} in {Path(config.train).name} changed since this stack began. {NEW_STACK}")
    if ids is not None and not stored:
        labels.require_filled((ids == "").to_numpy(), column_of(frame, config.id or ""), "id")
        require_unique(ids, f"The id column {config.id!r}")
    folds = stored.folds if stored else make_folds(frame, target, config)
    open_rows = np.flatnonzero(folds.of_row != HOLDOUT)
    features = cells.conform(frame, feature_kinds(frame, config), spelling_of(config).of(frame))
    training = target.take(open_rows)
    if task.loss in ("poisson", "tweedie"):
        rates = training.as_rates()
        task = replace(task, floor=float(np.average(rates.y, weights=rates.weight)) / 1000)
    settings = {name: getattr(config, name) for name in _FIXED if getattr(config, name) is not None}
    identity = {
        "task": asdict(task),
        "metric": metric.name,
        "greater_is_better": metric.greater_is_better,
        "prints": prints,
    }
    identity |= {"settings": settings, "environments": environments, "folds": hash_of(folds.of_row)}
    table = pd.DataFrame(
        ({"id": column_of(frame, config.id)} if config.id else {}) | {"label": target.y, "fold": folds.of_row}
    )
    features = features if len(open_rows) == len(frame) else features.take(open_rows).reset_index(drop=True)
    data = TrainingData(
        features,
        replace(training, task=task),
        Folds(folds.of_row[open_rows], folds.by_time),
        config.seed,
        {name: _column_hash(features[name]) for name in features},
        hash_of(prints, identity["folds"], task, config.seed),
    )
    return data, stored or Rows(table, identity)


def _column_hash(column: pd.Series) -> str:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return hash_of(column.to_numpy(), str(column.dtype))
    return hash_of(column.cat.codes.to_numpy(), column.cat.categories.tolist())
