"""One command's view of a workspace: its table, record, workers and loaded stack."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from harness import __version__
from harness.config import read_config
from harness.core import limits
from harness.core.errors import UserError
from harness.core.files import existing, hash_of, hash_of_file
from harness.core.metrics import BuiltIn, Metric, gini_error
from harness.core.own_metrics import with_labels
from harness.core.predictions import Predictions
from harness.core.results import Attempt, Member, StackVersion
from harness.core.target import Labels
from harness.dataset import building, targets
from harness.dataset.rows import NEW_STACK, Rows
from harness.dataset.training_data import TrainingData, load_data
from harness.parts.part import State
from harness.prediction.intake import Intake
from harness.recipes.candidate import Candidate
from harness.selection.problem import OofColumn, Problem
from harness.selection.stack import Stack
from harness.storage import format_1
from harness.storage.cache import Cache
from harness.storage.history import History
from harness.storage.ledger import Ledger
from harness.tables import schema
from harness.tables.ids import id_text
from harness.tables.reading import Table, column_of
from harness.training.crossval import CrossValidation
from harness.training.executors import DaskExecutor, Executor


class Session:
    def __init__(self, root: Path, scheduler: Any = None, time_limit: float | None = None) -> None:
        self.root, self.config = root, read_config(root)
        self.ledger, self.cache = Ledger(root, self.config), Cache(root)
        self._scheduler, self._time_limit = scheduler, time_limit or self.config.fit_time_limit
        self._columns: dict[str, OofColumn] = {}
        self._loaded: tuple[str, Stack] | None = None
        self._opened = False
        self.witnesses: dict[str, Any] = {}  # candidates' predictions of some rows, by key; see `witnesses`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if "executor" in vars(self):
            self.executor.close()
            self.cache.trim(self.config.cache_gb * 1e9)
        self.ledger.close()

    @cached_property
    def executor(self) -> Executor:
        if self._scheduler is not None:
            return DaskExecutor(self._scheduler, self._time_limit)
        return Executor(self.config.cores, self._time_limit)

    @cached_property
    def metric(self) -> Metric:
        """As the user gave it. `scoring_metric` is the one to score with."""
        return targets.metric_of(self.root, self.config)

    @cached_property
    def scoring_metric(self) -> Metric:
        """The metric, told which labels it takes. One of the user's must still give the scores that are on record."""
        metric = with_labels(self.metric, self.rows.task, weighted=bool(self.config.weight))
        if isinstance(metric, BuiltIn):
            return metric
        scored = [attempt for attempt in self.ledger.history().latest() if attempt.score_pooled is not None]
        for attempt in {one.run_id: one for one in (*scored[:1], *scored[-1:])}.values():
            rows = Problem.scored_rows(self.data.folds)
            target, predicted = self.data.target.take(rows), self.predictions(attempt).oof[rows]
            now, again = (metric.measure(target, predicted)[0] for _ in range(2))
            if now == again and not np.isclose(now, attempt.score_pooled or 0.0, rtol=1e-6, atol=1e-12):
                raise UserError(
                    f"The metric {metric.name!r} now gives {attempt.candidate} {now:.6g}, where it gave "
                    f"{attempt.score_pooled:.6g}, so old and new scores wouldn't compare. {NEW_STACK}"
                )
        return metric

    @property
    def _pending_rows(self) -> Path:
        """Where `init` leaves the rows, so that it needn't wait for MLflow; the first run uploads them."""
        return self.root / ".harness" / f"rows-{hash_of(self.config.experiment)}.parquet"

    def stored_rows(self) -> Rows | None:
        """The rows of this stack as they were stored; None if they never were."""
        history = self.ledger.history()
        if history.identity:
            return Rows.load(self.ledger.artifact(history.stacks[0].run_id, "rows.parquet"))
        return Rows.load(self._pending_rows) if self._pending_rows.exists() else None

    @cached_property
    def rows(self) -> Rows:
        rows = self.stored_rows()
        if rows is None:  # an experiment that was named in the configuration by hand
            labelled = building.read_labelled(self.train_table(), self.config, self.metric, None)
            rows = building.new_rows(labelled, self.config, self.metric)[0]
            self.adopt(building.training_data(labelled, rows, self.config), rows)
        rows.require_same_settings(self.config)
        return rows

    @cached_property
    def format_1_spelling(self) -> dict[str, Any]:
        return format_1.frozen_spelling(self.ledger, self.config)

    def role_columns(self, identity: dict[str, Any]) -> dict[str, schema.Column]:
        """How this stack reads its columns with a job, by that job."""
        if "roles" in identity:
            stored = {
                role: column | {"missing": tuple(column["missing"])} for role, column in identity["roles"].items()
            }
        else:
            stored = format_1.stored_roles(identity, self.format_1_spelling)
        return {role: schema.Column(**column) for role, column in stored.items()}

    @cached_property
    def ids(self) -> pd.Series | None:
        return id_text(self.rows.table["id"]) if self.config.id else None

    @cached_property
    def test_ids(self) -> tuple[pd.Series | None, int]:
        """The test table's ids if it has them, and its length."""
        name, pieces, count = self.config.id, [], 0
        for chunk in self.test_table(200_000).chunks():
            pieces += [id_text(column_of(chunk, name))] if name else []
            count += len(chunk)
        return pd.concat(pieces, ignore_index=True) if name else None, count

    @cached_property
    def test_exposure(self) -> np.ndarray | None:
        """The test table's exposure, where there are both."""
        column = self.role_columns(self.rows.identity).get("exposure") if self.config.exposure else None
        if column is None or self.config.test is None:
            return None
        return np.concatenate([np.asarray(chunk.exposure) for chunk in Intake(self.test_table(200_000), [], column)])

    @property
    def train_file(self) -> Path:
        return existing(self.root / self.config.train)

    def train_table(self) -> Table:
        return Table(self.train_file, targets.reading_of(self.config))

    def test_table(self, rows: int | None = None) -> Table:
        return Table(self.root / (self.config.test or ""), targets.reading_of(self.config, for_test=True), rows)

    def adopt(self, data: TrainingData, rows: Rows) -> None:
        """Keeps what has just been read, for the commands that follow."""
        rows.save(self._pending_rows)
        data.save(self._table_path(rows))

    @cached_property
    def _train_hash(self) -> str:
        return hash_of_file(self.train_file)

    def _table_path(self, rows: Rows, columns: Any = None) -> Path:
        """Named after all that shapes the table. `columns` stands for a member's own schema."""
        config = self.config
        columns = columns or (config.drop, config.categorical, config.missing, config.columns)
        tied_to = (rows.identity["prints"], rows.identity["folds"], rows.task, config.seed)
        versions = (__version__, pd.__version__)
        name = "table-" + hash_of(self._train_hash, targets.reading_of(config), columns, tied_to, versions)
        return self.cache.path(name, name)

    def _build(self, path: Path, columns: dict[str, schema.Column] | None = None) -> Path:
        self.rows.require_same_settings(self.config, self.metric)
        if not path.exists():
            labelled = building.read_labelled(self.train_table(), self.config, self.metric, self.rows, columns)
            building.training_data(labelled, self.rows, self.config).save(path)
        return path

    @cached_property
    def table(self) -> Path:
        """The typed training rows, as the file that workers map."""
        return self._build(self._table_path(self.rows))

    def table_for(self, recipe: State) -> Path:
        """The training rows as a candidate's own schema reads them, whatever the settings have become.

        Where the file no longer allows that, it is the usual table, in which those columns then count as changed.
        """
        hashes = recipe["hashes"]
        columns = {stored["name"]: schema.Column(**stored) for stored in recipe["schema"]}
        if hashes.items() <= self.data.column_hashes.items():
            return self.table
        if building.matches(pd.DataFrame(columns=list(columns)), self.config.drop):
            return self.table
        described = [(one.kind, one.missing, one.spelling, one.merges, hashes[name]) for name, one in columns.items()]
        try:
            return self._build(self._table_path(self.rows, (list(columns), described)), columns)
        except UserError:
            return self.table

    @cached_property
    def data(self) -> TrainingData:
        return load_data(self.table)

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.data.target, self.data.folds, self.scoring_metric)

    @cached_property
    def gini_error(self) -> float:
        return gini_error(self.problem.target)

    def open_record(self) -> None:
        """Call before the first write."""
        if not self._opened:
            identity = self.rows.identity
            self.ledger.open(identity, self._pending_rows)
            recorded = self.ledger.history().identity or identity
            if (recorded["prints"], recorded["folds"]) != (identity["prints"], identity["folds"]):
                raise UserError(f"The experiment {self.config.experiment!r} is on other rows or folds. {NEW_STACK}")
            self._opened = True

    def cross_validation(
        self, candidate: Candidate, columns: list[str] | None = None, table: Path | None = None
    ) -> CrossValidation:
        data = self.data if table in (None, self.table) else load_data(table)
        return CrossValidation(candidate, data, table or self.table, self.executor, self.cache, columns, self._outside)

    def _outside(self, key: str) -> State | None:
        earlier = self.ledger.history().judged(key)
        return self.recipe(earlier.run_id).get("outside") if earlier else None

    def recipe(self, run_id: str) -> State:
        recipe = pickle.loads(self.ledger.artifact(run_id, "recipe.pkl").read_bytes())
        return format_1.upgraded(recipe, self.format_1_spelling) if format_1.is_old(recipe) else recipe

    def predictions(self, attempt: Attempt) -> Predictions:
        return Predictions(np.load(self.ledger.artifact(attempt.run_id, "oof.npy")), attempt.calibrated)

    def save_predictions(self, run_id: str, predictions: Predictions) -> None:
        content = io.BytesIO()
        np.save(content, predictions.oof)
        self.ledger.store.put(run_id, "oof.npy", content.getvalue())

    def column(self, attempt: Attempt, predictions: Predictions | None = None) -> OofColumn:
        if attempt.key not in self._columns:
            self._columns[attempt.key] = OofColumn(
                self.problem, attempt.candidate, predictions or self.predictions(attempt)
            )
        self._columns[attempt.key].name = attempt.candidate
        return self._columns[attempt.key]

    def release_columns(self) -> None:
        """Frees the candidates that the loaded stack doesn't use."""
        used = self._loaded[1].design.columns if self._loaded else ()
        self._columns = {key: column for key, column in self._columns.items() if column in used}

    def ensemble(self, stack: StackVersion, history: History) -> Stack:
        if self._loaded is None or self._loaded[0] != stack.run_id:
            members = [self.column(history.attempts[member.run_id]) for member in stack.members]
            advisers = [
                self.column(history.attempts[run_id]) for run_id in stack.advisers if run_id in history.attempts
            ]
            self._loaded = (stack.run_id, Stack(self.problem, members, advisers, stack.penalty, stack.non_negative))
        return self._loaded[1]

    def commit(
        self, ensemble: Stack, parent: StackVersion, attempts: Sequence[Attempt], change: str, **fields: Any
    ) -> StackVersion | None:
        """Makes `ensemble` the version after `parent`, unless another process got there first.

        `attempts` are the records of its members and advisers.
        """
        limits.check("members", len(ensemble.members))
        of_column = {self._columns.get(attempt.key): attempt for attempt in attempts}
        weights, intercept = ensemble.plain_coefficients()
        members = [
            Member(of_column[column].candidate, of_column[column].run_id, weight, of_column[column].marks)
            for column, weight in zip(ensemble.members, weights)
        ]
        environments = (
            self.by_environment(self.problem.in_row_order(ensemble.eta)) if members and self.config.environment else {}
        )
        fields = {"joined": None, "assessment": None} | fields
        stack = replace(
            parent,
            version=parent.version + 1,
            parent=parent.run_id,
            change=change,
            members=members,
            advisers=[of_column[column].run_id for column in ensemble.advisers],
            intercept=intercept,
            penalty=ensemble.penalty,
            non_negative=ensemble.non_negative,
            fold_scores=ensemble.score.folds.tolist(),
            environments=environments,
            worst_environment=self.metric.worst(environments),
            **fields,
        )
        committed = self.ledger.commit(stack)
        if committed:
            self._loaded = committed.run_id, ensemble
        return committed

    def by_environment(self, predicted: np.ndarray) -> dict[str, float]:
        return scores_by_environment(
            self.data.target, self.rows.identity["environments"], predicted, self.scoring_metric
        )


def scores_by_environment(target: Labels, names: list[str], predicted: np.ndarray, metric: Metric) -> dict[str, float]:
    """Environments whose predicted rows all have one label can't be scored, and are left out."""
    scores = {}
    for code, name in enumerate(names):
        rows = np.flatnonzero((target.environment == code) & ~np.isnan(predicted[:, 0]))
        if len(rows) and np.ptp(target.y[rows]) > 0:
            scores[name] = metric.measure(target.take(rows), predicted[rows])[0]
    return scores
