"""What the configuration says is predicted: metric, task, labels, and the columns that travel with them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError, unknown
from harness.core.metrics import Metric, built_in
from harness.core.target import Target, Task
from harness.parts import usercode
from harness.storage.config import Config
from harness.tables import cells, labels
from harness.tables.reading import column_of, existing, find_column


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
            found[role], names = _times(column, spelling) if role == "time" else numbered(column, role)
            environments = names if role == "environment" else environments
    return Target(task, **found), environments


def numbered(column: pd.Series, role: str) -> tuple[np.ndarray, list[str]]:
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
