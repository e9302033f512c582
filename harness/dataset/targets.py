"""What the configuration says is predicted: metric, task, labels, and the columns that travel with them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness import usercode
from harness.config import Config
from harness.core.errors import UserError, examples, unknown
from harness.core.files import existing
from harness.core.metrics import Metric, built_in
from harness.core.target import Labels, Task
from harness.dataset import labels
from harness.dataset.years import last_year_of
from harness.tables.cells import CATEGORY, DATE, NUMBER, as_text, distinct, without_point_zero
from harness.tables.reading import Reading, Table, column_of
from harness.tables.schema import Column, kind_of
from harness.tables.spellings import number_readings
from harness.tables.values import Reader


def reading_of(config: Config, for_test: bool = False) -> Reading:
    """The settings for reading the workspace's files, or its test table."""
    sheet = config.test_sheet if for_test and config.test_sheet else config.sheet
    return Reading(config.encoding, config.delimiter, sheet, config.header, config.decimal, config.day_first)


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


def role_columns(table: Table, config: Config, merges: bool = False) -> dict[str, Column]:
    """How each column with a job is read, by that job. `merges` is for a stack of format 1."""
    columns = {}
    for role, name in config.roles.items():
        column_of(table.frame, name)
        if role == "time":
            columns[role] = new_column(table.frame, name, time_kind(table, name, config), config)
        elif role in ("weight", "exposure") or (role == "target" and config.task == "regression"):
            columns[role] = Column(name, NUMBER)
        elif role != "id":
            columns[role] = Column(name, CATEGORY, merges=merges)
    return columns


def new_column(frame: pd.DataFrame, name: str, kind: str, config: Config) -> Column:
    """A column of the training table, before its levels and spelling are learnt."""
    last_year = last_year_of(column_of(frame, name)) if kind == DATE else Column.last_year
    return Column(name, kind, config.missing, last_year=last_year)


def time_kind(table: Table, name: str, config: Config) -> str:
    """Date or number. Text that is neither, or whose number needn't follow time, is refused."""
    cells = column_of(table.frame, name)
    kind = kind_of(cells, config.missing, has_types=False)
    if kind == CATEGORY:
        kind = kind_of(distinct(cells)[1], config.missing, has_types=False)
    if kind == CATEGORY:
        text = as_text(distinct(cells)[1])
        if text.str.fullmatch(r"0\d{5}(\d\d)?").any() or pd.isna(number_readings(text).either).mean() > 0.5:
            raise UserError(
                f"The time column {name!r} holds {examples(text)}, whose order in time is unclear. Write it as dates, "
                "such as 2023-03-31 or 2023-03, or as numbers that rise with time."
            )
    return DATE if kind == DATE else NUMBER


def filled(reader: Reader, frame: pd.DataFrame, column: Column, what: str) -> np.ndarray:
    """A number or date column that every row must have."""
    values = reader.read(frame, column)
    labels.require_filled(pd.isna(values), column_of(frame, column.name), what)
    return values.astype(np.float64) if column.kind == NUMBER else values


def task_of(reader: Reader, target: Column, config: Config, metric: Metric) -> Task:
    frame = reader.table.frame
    if config.task != "regression":
        if config.exposure:
            raise UserError(
                "--exposure scales an amount, so it needs --task regression. For classes, leave it as a feature."
            )
        positive = None if config.positive is None else str(config.positive)
        return Task(config.task, labels.find_classes(column_of(frame, target.name), config.task, positive))
    y = filled(reader, frame, target, "label")
    if np.ptp(y) == 0:
        raise UserError(f"Every row of {config.target!r} is {y[0]:g}. There is nothing to predict.")
    mostly_zero = y.min() >= 0 and (y == 0).mean() > 0.5
    loss = getattr(metric, "loss", None) or (
        "squared" if not mostly_zero else "tweedie" if (y % 1).any() else "poisson"
    )
    if loss in ("poisson", "tweedie", "squared_log") and y.min() < 0:
        raise UserError(f"{metric.name} needs amounts of at least 0, and {(y < 0).sum():,} are below. Use rmse or mae.")
    return Task(loss, power=config.tweedie_power)


def read_target(reader: Reader, frame: pd.DataFrame, roles: dict[str, Column], task: Task) -> tuple[Labels, list[str]]:
    """The labels with their weights, exposure, groups, times and environments; and the environments' names."""
    target = roles["target"]
    found: dict[str, Any] = {}
    if task.classes:
        found["y"] = labels.read_classes(column_of(frame, target.name), task.classes, target.merges)
    else:
        found["y"] = filled(reader, frame, target, "label")
    environments: list[str] = []
    for role, column in roles.items():
        if role in ("weight", "exposure"):
            found[role] = values = filled(reader, frame, column, role)
            if (wrong := values < 0 if role == "weight" else values <= 0).any() or not values.any():
                raise UserError(
                    f"{column.name!r} must be positive to be the {role}, and {wrong.sum() or len(values):,} row(s) "
                    f"aren't, first data row {frame.index[wrong.argmax()] + 1:,}. Mend or remove them."
                )
        elif role == "time":
            found[role] = np.unique(filled(reader, frame, column, role), return_inverse=True)[1]
        elif role == "group":  # merging look-alikes, as 7 and 7.0, can only make a split safer
            found[role] = pd.factorize(_levels(frame, replace(column, merges=True), role).codes)[0]
        elif role == "environment":
            found[role], environments = numbered(frame, column, role)
    return Labels(task, **found), environments


def numbered(frame: pd.DataFrame, column: Column, role: str) -> tuple[np.ndarray, list[str]]:
    """Each row's fold or environment, numbered in the order of their names; and those names."""
    levels = _levels(frame, column, role)
    names = without_point_zero(pd.Series(levels.categories))
    as_numbers = pd.to_numeric(names, errors="coerce")
    ordered = names[(names if as_numbers.isna().any() else as_numbers).sort_values(kind="stable").index].unique()
    number_of_level = pd.Index(ordered).get_indexer(names)
    return number_of_level[levels.codes], list(ordered)


def _levels(frame: pd.DataFrame, column: Column, role: str) -> pd.Categorical:
    cells = column_of(frame, column.name)
    levels = column.categories(cells, no_value=("",))
    labels.require_filled(levels.codes < 0, cells, role)
    return levels
