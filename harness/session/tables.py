"""A workspace's training and test tables, and the rows and metric that its stack is tied to."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness import __version__
from harness.config import Config
from harness.core.cache import Cache
from harness.core.errors import Damaged, UserError
from harness.core.files import existing, hash_of
from harness.core.metrics import BuiltIn, Metric
from harness.core.own_metrics import with_labels
from harness.core.results import Attempt
from harness.dataset import building, targets
from harness.dataset.rows import NEW_STACK, Rows
from harness.dataset.training_data import TrainingData, is_whole, load_data
from harness.prediction.intake import Intake
from harness.prediction.node import Node
from harness.selection.problem import Problem
from harness.storage import format_1
from harness.storage.artifacts import Artifacts
from harness.storage.changes import KnownChanges
from harness.storage.ledger import ROWS, Ledger
from harness.tables.ids import id_text
from harness.tables.reading import Table, column_of
from harness.tables.schema import Column
from harness.tables.values import Reader

TEST_CHUNK_ROWS = 200_000


class Tables:
    def __init__(self, root: Path, config: Config, ledger: Ledger, artifacts: Artifacts, cache: Cache) -> None:
        self.root, self.config = root, config
        self._ledger, self._artifacts, self._cache = ledger, artifacts, cache
        # Where `init` leaves the rows, so that it needn't wait for MLflow; the first run uploads them.
        self._pending_rows = root / ".harness" / f"rows-{hash_of(config.experiment)}.parquet"
        self._is_open = False
        self.known_changes = KnownChanges(root, config)

    @cached_property
    def metric(self) -> Metric:
        """As the user gave it. `scoring_metric` is the one to score with."""
        return targets.metric_of(self.root, self.config)

    @cached_property
    def scoring_metric(self) -> Metric:
        """The metric, told which labels it takes. One of the user's must still give the scores that are on record."""
        metric = with_labels(self.metric, self.rows.task, weighted=bool(self.config.weight))
        if not isinstance(metric, BuiltIn):
            scored = [attempt for attempt in self._ledger.history().latest if attempt.score_pooled is not None]
            for attempt in scored[:1] + scored[1:][-1:]:
                with suppress(Damaged):
                    self._require_same_score(metric, attempt)
        return metric

    def _require_same_score(self, metric: Metric, attempt: Attempt) -> None:
        rows = Problem.scored_rows(self.data.folds)
        target, predicted = self.data.target.take(rows), self._artifacts.predictions(attempt).oof[rows]
        now, again = (metric.measure(target, predicted)[0] for _ in range(2))
        if now == again and not np.isclose(now, attempt.score_pooled or 0.0, rtol=1e-6, atol=1e-12):
            raise UserError(
                f"The metric {metric.name!r} now gives {attempt.candidate} {now:.6g}, where it gave "
                f"{attempt.score_pooled:.6g}, so old and new scores wouldn't compare. {NEW_STACK}"
            )

    def stored_rows(self) -> Rows | None:
        """The rows of this stack as they were stored; None if they never were."""
        history = self._ledger.history()
        if history.identity is None:
            return self._rows_left_by_init()
        way_out = "Restore mlruns/ from a backup, or start a new stack with `harness init --new`."
        run_id = history.stacks[0].run_id
        try:
            return self._ledger.load(run_id, ROWS, Rows.load, f"Run {run_id}'s {ROWS} is lost or damaged. {way_out}")
        except Damaged:
            rows = self._rows_left_by_init()
            if rows is None or any(rows.identity[key] != history.identity[key] for key in ("prints", "folds")):
                raise
            self._ledger.store.put(run_id, ROWS, self._pending_rows.read_bytes())
            return rows

    def _rows_left_by_init(self) -> Rows | None:
        with suppress(OSError, ValueError):
            return Rows.load(self._pending_rows)
        return None

    @cached_property
    def rows(self) -> Rows:
        rows = self.stored_rows()
        if rows is None:  # an experiment that was named in the configuration by hand
            labelled = building.read_labelled(self.train_table(), self.config, self.metric, None)
            rows = building.new_rows(labelled, self.config, self.metric)[0]
            self.adopt(building.training_data(labelled, rows, self.config), rows)
        rows.require_same_settings(self.config)
        return rows

    def adopt(self, data: TrainingData, rows: Rows) -> None:
        """Keeps what has just been read, for the commands that follow."""
        rows.save(self._pending_rows)
        data.save(self._table_path(rows))

    def open_record(self) -> None:
        """Puts the rows on record, unless they are. Call it before the first write."""
        if self._is_open:
            return
        identity = self.rows.identity
        self._ledger.open(identity, self._pending_rows)
        recorded = self._ledger.history().identity or identity
        if (recorded["prints"], recorded["folds"]) != (identity["prints"], identity["folds"]):
            raise UserError(f"The experiment {self.config.experiment!r} is on other rows or folds. {NEW_STACK}")
        self._is_open = True

    def role_columns(self, identity: dict[str, Any]) -> dict[str, Column]:
        """How this stack reads its columns with a job, by that job."""
        stored = identity.get("roles") or format_1.stored_roles(identity, self._artifacts.format_1_spelling)
        return {role: Column(**column | {"missing": tuple(column["missing"])}) for role, column in stored.items()}

    @cached_property
    def ids(self) -> pd.Series | None:
        return id_text(self.rows.table["id"]) if self.config.id else None

    @property
    def train_file(self) -> Path:
        return self.root / self.config.train

    def train_table(self) -> Table:
        return Table(existing(self.train_file), targets.reading_of(self.config))

    def test_table(self, chunk_rows: int = TEST_CHUNK_ROWS) -> Table:
        return Table(self.root / (self.config.test or ""), targets.reading_of(self.config, for_test=True), chunk_rows)

    @cached_property
    def test_ids(self) -> tuple[pd.Series | None, int]:
        """The test table's ids if it has them, and its length."""
        name, pieces, count = self.config.id, [], 0
        for chunk in self.test_table().chunks():
            count += len(chunk)
            if name:
                pieces.append(id_text(column_of(chunk, name)))
        return pd.concat(pieces, ignore_index=True) if name else None, count

    @cached_property
    def test_exposure(self) -> np.ndarray | None:
        """The test table's exposure, where there are both."""
        if not (self.config.exposure and self.config.test):
            return None
        column = self.role_columns(self.rows.identity)["exposure"]
        return np.concatenate([np.asarray(chunk.exposure) for chunk in Intake(self.test_table(), [], column)])

    @cached_property
    def table(self) -> Path:
        """The typed training rows, as the file that workers map."""
        return self._built(self._table_path(self.rows))

    @cached_property
    def data(self) -> TrainingData:
        return load_data(self.table)

    def table_for(self, node: Node) -> Path:
        """The training rows as a node's own schema reads them, whatever the settings have become."""
        with suppress(UserError):  # a column that it doesn't read may be at fault
            if node.hashes.items() <= self.data.column_hashes.items():
                return self.table
        columns = {stored["name"]: Column(**stored) for stored in node.schema}
        reading = [
            (one.kind, one.missing, one.spelling, one.merges, node.hashes.get(one.name)) for one in columns.values()
        ]
        return self._built(self._table_path(self.rows, (list(columns), reading)), columns)

    def changed_columns(self, node: Node) -> list[str]:
        """Those of a node's own columns that are gone, or whose values aren't those that it was trained on.

        Raises `UserError` if that can't be told, as when the file has other rows.
        """
        if not node.columns:
            return []
        if dropped := self.dropped(node.columns):
            return dropped
        try:
            now = load_data(self.table_for(node)).column_hashes
        except UserError:
            unreadable = self._unreadable(node)
            if not unreadable:
                raise
            return unreadable
        return [name for name in node.columns if name not in now or now[name] != node.hashes.get(name, now[name])]

    def _unreadable(self, node: Node) -> list[str]:
        """Those of its columns that the file lacks, or that hold another kind of value by now."""
        table, unreadable = self._train_table_whole, []
        for column in (Column(**stored) for stored in node.schema):
            try:
                Reader(table, [column]).read(table.frame, column)
            except UserError:
                unreadable.append(column.name)
        return unreadable

    @cached_property
    def _train_table_whole(self) -> Table:
        """Read once for all nodes, and refused if its rows aren't the stack's."""
        table = self.train_table()
        building.read_labelled(table, self.config, self.metric, self.rows, schema={})
        return table

    def dropped(self, names: list[str]) -> list[str]:
        """Those that the configuration's `drop` names."""
        if not self.config.drop:
            return []
        found = building.matches(pd.DataFrame(columns=names), self.config.drop)
        return [name for name in names if name in found]

    def absent(self, names: Iterable[str]) -> list[str]:
        """Those that aren't among the features as they are now."""
        return [name for name in names if name not in self.data.frame]

    def _table_path(self, rows: Rows, columns: Any = None) -> Path:
        """Named after all that shapes the table. `columns` stands for a node's own schema."""
        config = self.config
        columns = columns or (config.drop, config.categorical, config.text, config.missing, config.columns)
        tied_to = (rows.identity["prints"], rows.identity["folds"], rows.task, config.seed)
        versions = (__version__, pd.__version__)
        existing(self.train_file)
        name = "table-" + hash_of(self.known_changes.train_hash, targets.reading_of(config), columns, tied_to, versions)
        return self._cache.path(name, name)

    def _built(self, path: Path, columns: dict[str, Column] | None = None) -> Path:
        self.rows.require_same_settings(self.config, self.metric)
        if not is_whole(path):
            labelled = building.read_labelled(self.train_table(), self.config, self.metric, self.rows, columns)
            building.training_data(labelled, self.rows, self.config).save(path)
        return path
