"""From the configured table to labels, features and folds, checked against the rows that were stored."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.config import FORMAT, Config
from harness.core.errors import UserError, unknown
from harness.core.files import hash_of
from harness.core.folds import Folds
from harness.core.metrics import Metric
from harness.core.target import Labels
from harness.dataset import copies, labels, targets
from harness.dataset.familiarity import profile_of, zone_of
from harness.dataset.rows import NEW_STACK, Rows, fixed_settings
from harness.dataset.splits import make_folds
from harness.dataset.training_data import TrainingData
from harness.tables.cells import CATEGORY, DATE, TEXT
from harness.tables.ids import id_text, require_unique
from harness.tables.reading import UNNAMED, Table, column_of, find_column
from harness.tables.schema import Column, feature_kind
from harness.tables.values import Reader


@dataclass(frozen=True)
class Labelled:
    """Every row of the training table, typed, before any is given a fold."""

    table: Table
    features: pd.DataFrame
    schema: dict[str, Column]
    target: Labels
    environments: list[str]
    roles: dict[str, Column]  # how the columns with a job are read
    prints: dict[str, str]  # hashes of all that can't change within a stack
    nested: list[str]  # columns of lists and the like, which are no features

    def without(self, names: Collection[str]) -> "Labelled":
        kept = {name: column for name, column in self.schema.items() if name not in names}
        return replace(self, features=self.features[list(kept)], schema=kept)


def feature_columns(table: Table, config: Config) -> tuple[list[Column], list[str]]:
    """The features, and the names of columns with nested values. Of the columns with a job, only time is a feature."""
    frame = table.frame
    with_job = {find_column(name, frame) for role, name in config.roles.items() if role != "time"}
    left_out = with_job | {*table.indexes} | matches(frame, config.drop)
    told = dict.fromkeys(matches(frame, config.categorical), CATEGORY) | dict.fromkeys(
        matches(frame, config.text), TEXT
    )
    declared = {find_column(name, frame): (name, kind) for name, kind in config.columns.items()}
    kinds: dict[str, str | None] = {}
    for found, cells in frame.items():
        if found not in left_out and not found.startswith(UNNAMED):
            name, kind = declared.get(found, (found, None))
            kinds[name] = told.get(found) or kind or feature_kind(cells, config.missing, table.has_types)
    columns = [targets.new_column(frame, name, kind, config) for name, kind in kinds.items() if kind]
    return columns, [name for name, kind in kinds.items() if kind is None]


def matches(frame: pd.DataFrame, patterns: Collection[str]) -> set[str]:
    """The columns that the patterns name, exactly or as globs."""
    found = set()
    for pattern in patterns:
        exact = find_column(pattern, frame)
        found |= {exact} if exact else {name for name in frame.columns if fnmatchcase(name, pattern)}
    return found


def require_matches(frame: pd.DataFrame, patterns: Collection[str]) -> None:
    for pattern in patterns:
        if not matches(frame, [pattern]):
            raise unknown("column", pattern, list(frame.columns))


def read_labelled(
    table: Table, config: Config, metric: Metric, stored: Rows | None, schema: Mapping[str, Column] | None = None
) -> Labelled:
    """Reads the table, and refuses one whose rows or labels differ from those `stored`.

    The features' schema is learnt here, unless a member's own `schema` is given.
    """
    frame = table.frame
    if not len(frame):
        raise UserError(f"{table.label} has no rows.")
    roles = targets.role_columns(table, config, merges=stored is not None and stored.identity.get("format", 1) == 1)
    columns, nested = feature_columns(table, config) if schema is None else (list(schema.values()), [])
    reader = Reader(table, [*roles.values(), *columns], told=None if schema else table.reading)
    task = replace(stored.task, floor=0.0) if stored else targets.task_of(reader, roles["target"], config, metric)
    try:
        target, environments = targets.read_target(reader, frame, roles, task)
    except UserError as error:
        raise UserError(f"{error} {NEW_STACK}" if stored else str(error)) from error
    prints = _prints(frame, roles, target, config, is_new=stored is None)
    if stored and (changed := [name for name, value in prints.items() if stored.identity["prints"].get(name) != value]):
        raise UserError(f"The {changed[0]} in {table.label} changed since this stack began. {NEW_STACK}")
    features = reader.frame(frame, columns)
    if schema is None:
        schema = {column.name: _learnt(reader, column, features[column.name]) for column in columns}
    roles = {role: reader.with_spelling(column) for role, column in roles.items()}
    return Labelled(table, features, dict(schema), target, environments, roles, prints, nested)


def _learnt(reader: Reader, column: Column, values: pd.Series) -> Column:
    if column.kind == CATEGORY:
        return replace(column, levels=pa.array(values.cat.categories.to_numpy(), pa.large_string()))
    return column if column.kind == TEXT else reader.with_spelling(column)


def _prints(
    frame: pd.DataFrame, roles: dict[str, Column], target: Labels, config: Config, is_new: bool
) -> dict[str, str]:
    id_hashes: np.ndarray | bool = False
    if config.id:
        ids = id_text(column_of(frame, config.id))
        id_hashes = pd.util.hash_pandas_object(ids, index=False, categorize=False).to_numpy()
        if is_new:
            labels.require_filled((ids == "").to_numpy(), column_of(frame, config.id), "id")
            if not np.diff(np.sort(id_hashes)).all():  # sorting hashes is much quicker than comparing texts
                require_unique(ids, f"The id column {config.id!r}")
    prints = {"rows": hash_of(len(frame), id_hashes)}
    for name, values in vars(target).items():
        if isinstance(values, np.ndarray):
            prints["labels" if name == "y" else name] = hash_of(values)
    if config.fold_column:
        prints["folds"] = hash_of(targets.numbered(frame, roles["fold_column"], "fold")[0])
    return prints


def new_rows(labelled: Labelled, config: Config, metric: Metric) -> tuple[Rows, copies.Copies | None]:
    """The rows of a new stack with their folds, and the copies among them if there are too many for chance."""
    frame, target = labelled.table.frame, labelled.target
    found = None if config.time else copies.find_copies(labelled.features, target)
    columns = {"id": column_of(frame, config.id)} if config.id else {}
    groups = {}
    if found and not (config.split_copies or config.fold_column or config.leave_environment_out):
        target = replace(target, group=found.groups)
        groups["group"] = found.groups
    given = targets.numbered(frame, labelled.roles["fold_column"], "fold")[0] if config.fold_column else None
    folds = make_folds(target, config, given)
    task = target.task
    if task.loss in ("poisson", "tweedie"):
        rates = target.take(folds.training(len(folds))).as_rates()
        task = replace(task, floor=float(np.average(rates.y, weights=rates.weight)) / 1000)
    roles = dict(labelled.roles)
    if target.exposure is not None:
        roles["exposure"] = replace(roles["exposure"], profile=profile_of(pd.Series(target.exposure), folds, False))
    identity = {
        "task": asdict(task),
        "metric": metric.name,
        "greater_is_better": metric.greater_is_better,
        "prints": labelled.prints,
        "settings": fixed_settings(config),
        "environments": labelled.environments,
        "folds": hash_of(folds.of_row),
        "format": FORMAT,
        "roles": {role: column.stored for role, column in roles.items()},
    }
    return Rows(pd.DataFrame(columns | {"label": target.y, "fold": folds.of_row} | groups), identity), found


def training_data(labelled: Labelled, rows: Rows, config: Config) -> TrainingData:
    """What workers may see: the rows outside the holdout."""
    open_rows, features = np.flatnonzero(rows.open), labelled.features
    if len(open_rows) < len(features):
        features = features.take(open_rows).reset_index(drop=True)
    target = replace(labelled.target, task=rows.task)
    if "group" in rows.table:
        target = replace(target, group=rows.table["group"].to_numpy())
    folds = Folds(rows.folds.of_row[open_rows], rows.folds.by_time)
    guessed_encoding = labelled.table.encoding == "cp1252" and not config.encoding
    schema = {}
    for name, column in labelled.schema.items():
        profile = profile_of(features[name], folds, name == config.time) | {"guessed_encoding": guessed_encoding}
        if column.kind == DATE:
            profile["zone"] = zone_of(column_of(labelled.table.frame, name))
        schema[name] = replace(column, profile=profile)
    return TrainingData(
        features,
        target.take(open_rows),
        folds,
        config.seed,
        {name: _column_hash(features[name]) for name in features},
        hash_of(labelled.prints, rows.identity["folds"], rows.task, config.seed),
        schema,
    )


def _column_hash(column: pd.Series) -> str:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return hash_of(column.to_numpy(), str(column.dtype))
    return hash_of(column.cat.codes.to_numpy(), column.cat.categories.tolist())
