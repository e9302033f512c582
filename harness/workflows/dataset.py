"""From the configured table to labels, folds and features, checked against the rows that were stored."""

import json
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.errors import UserError, examples, unknown
from harness.core.files import hash_of, whole_file
from harness.core.folds import HOLDOUT, Folds, holdout_rows, outer_folds
from harness.core.metrics import Metric, built_in
from harness.core.target import Target, Task
from harness.parts import usercode
from harness.storage.config import FILE, Config
from harness.tables import cells, labels
from harness.tables.ids import id_text, require_unique
from harness.tables.reading import UNNAMED, column_of, existing, find_column
from harness.training.data import TrainingData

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


def spelling_of(config: Config) -> cells.Spelling:
    return cells.Spelling(config.missing, config.decimal, config.day_first)


def metric_of(root: Path, config: Config) -> Metric:
    file, _, name = config.metric.rpartition(":")
    if config.metric.endswith(".pkl"):
        return usercode.loads(existing(root / config.metric).read_bytes())
    if not file:
        return built_in(config.metric, config.task)
    names = usercode.run_file(existing(root / file), root)
    if name not in names:
        raise unknown(f"metric in {file} named", name, list(names))
    return declared(names[name], name)


def declared(metric: Any, name: str) -> Metric:
    if not isinstance(metric, Metric):
        raise UserError(f"Say which way the metric points: {name} = harness.Metric(function, greater_is_better=False).")
    return replace(metric, name=name) if metric.name == "custom" else metric


def task_of(frame: pd.DataFrame, config: Config, metric: Metric) -> Task:
    column = column_of(frame, config.target)
    if config.task != "regression":
        if config.exposure:
            raise UserError(
                "--exposure scales an amount, so it needs --task regression. For classes, leave it as a feature."
            )
        positive = None if config.positive is None else str(config.positive)
        return Task(config.task, labels.find_classes(column, config.task, positive))
    y = labels.amounts(column, spelling_of(config).of(frame), "label")
    if np.ptp(y) == 0:
        raise UserError(f"Every row of {config.target!r} is {y[0]:g}. There is nothing to predict.")
    mostly_zero = y.min() >= 0 and (y == 0).mean() > 0.5
    loss = getattr(metric, "loss", None) or (
        "squared" if not mostly_zero else "tweedie" if (y % 1).any() else "poisson"
    )
    if loss in ("poisson", "tweedie", "squared_log") and y.min() < 0:
        raise UserError(f"{metric.name} needs amounts of at least 0, and {(y < 0).sum():,} are below. Use rmse or mae.")
    return Task(loss, power=config.tweedie_power)


def read_target(frame: pd.DataFrame, config: Config, task: Task, all_roles: bool = True) -> tuple[Target, list[str]]:
    """The labels with all beside them, and the environments' names. Evaluation files may lack the last three."""
    spelling = spelling_of(config).of(frame)
    found: dict[str, Any] = {"y": labels.read_labels(column_of(frame, config.target), task.classes, spelling)}
    environments: list[str] = []
    for role, name in config.roles.items():
        if role in ("weight", "exposure"):
            found[role] = values = labels.amounts(column_of(frame, name), spelling, role)
            if (wrong := values < 0 if role == "weight" else values <= 0).any() or not values.any():
                raise UserError(
                    f"{name!r} must be positive to be the {role}, and {wrong.sum() or len(values):,} row(s) "
                    "aren't. Mend or remove them."
                )
        elif role in ("group", "time", "environment") and (all_roles or find_column(name, frame)):
            column = column_of(frame, name)
            found[role], names = _times(column, spelling) if role == "time" else _codes(column, role)
            environments = names if role == "environment" else environments
    return Target(task, **found), environments


def _codes(column: pd.Series, role: str) -> tuple[np.ndarray, list[str]]:
    """Groups are numbered as they appear, so spelling can't matter; folds and environments by their names."""
    levels = cells.categories(column, cells.Spelling(), missing=("",))
    labels.require_filled(levels.codes < 0, column, role)
    if role == "group":
        return pd.factorize(levels.codes)[0], []
    as_numbers = pd.to_numeric(levels.categories, errors="coerce")
    order = np.argsort(levels.categories if as_numbers.isna().any() else as_numbers)
    return np.argsort(order)[levels.codes], levels.categories[order].tolist()


def _times(column: pd.Series, spelling: cells.Spelling) -> tuple[np.ndarray, list[str]]:
    is_date = cells.kind_of(column, spelling) == cells.DATE
    values = cells.dates(column, spelling) if is_date else cells.numbers(column, spelling)
    labels.require_filled(pd.isna(values), column, "time")
    return np.unique(values, return_inverse=True)[1], []


def make_folds(frame: pd.DataFrame, target: Target, config: Config) -> Folds:
    fixed = "fold_column" if config.fold_column else "leave_environment_out" if config.leave_environment_out else None
    if config.time and (config.group or fixed):
        raise UserError(f"`time` and `{fixed or 'group'}` each decide the folds, and can't both hold. Choose one.")
    if config.leave_environment_out and (config.fold_column or not config.environment):
        raise UserError("`leave_environment_out` needs an `environment` column, and no `fold_column`.")
    open_rows = (
        np.flatnonzero(~holdout_rows(target, config.holdout, config.seed)) if config.holdout else np.arange(len(target))
    )
    rest, of_row = target.take(open_rows), np.full(len(target), HOLDOUT, np.int16)
    if fixed:
        given = _codes(column_of(frame, config.fold_column), "fold")[0] if config.fold_column else target.environment
        numbers, inverse = np.unique(np.asarray(given)[open_rows], return_inverse=True)
        limits.check("folds", len(numbers))
        of_row[open_rows] = inverse
    else:
        limits.check("folds", config.folds)
        _require_enough(rest, config)
        of_row[open_rows] = outer_folds(rest, config.folds, config.seed).of_row
    folds = Folds(of_row, by_time=bool(config.time))
    _check_folds(folds, target, config)
    return folds


def _require_enough(target: Target, config: Config) -> None:
    if target.task.kind == "binary":
        counts = {
            f"rows of class {name!r}": int((target.y == label).sum()) for label, name in enumerate(target.task.classes)
        }
    elif target.task.kind == "multiclass":
        counts = {"rows of the largest class": int(np.bincount(target.y, minlength=1).max())}
    else:
        counts = {"pairs of rows": len(target) // 2}
    if target.group is not None:
        counts["groups"] = len(np.unique(target.group))
    for what, count in counts.items():
        if count < config.folds:
            raise UserError(
                f"There are only {count} {what}, fewer than the {config.folds} folds. Bring more rows, or lower "
                "--folds."
            )


def _check_folds(folds: Folds, target: Target, config: Config) -> None:
    if len(folds) < 2:
        raise UserError(
            f"The folds need at least {3 if config.time else 2} distinct values in their column, outside the holdout."
        )
    for fold in range(len(folds)):
        rows = folds.validation(fold)
        rows = rows if target.weight is None else rows[target.weight[rows] > 0]
        if not len(rows) or (target.task.kind == "binary" and np.ptp(target.y[rows]) == 0):
            raise UserError(
                f"Fold {fold} has {len(rows):,} row(s) that count, and not both classes, so it can't be scored. "
                "Use fewer folds."
            )
    if target.group is not None:
        pairs = np.unique(target.group.astype(np.int64) * 1000 + folds.of_row - HOLDOUT)
        if crossing := len(pairs) - len(np.unique(pairs // 1000)):
            raise UserError(
                f"The given folds split groups of {config.group!r} {crossing:,} time(s). Drop one of the two settings."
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
        prints["folds"] = hash_of(_codes(column_of(frame, config.fold_column), "fold")[0])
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
