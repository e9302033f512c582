"""Stack versions as the selector works on them, and committing new ones."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from harness.core import limits
from harness.core.errors import Damaged
from harness.core.metrics import gini_error
from harness.core.predictions import Predictions
from harness.core.results import Attempt, Member, StackVersion, Status
from harness.selection.problem import OofColumn, Problem
from harness.selection.scoring import scores_by_environment
from harness.selection.stack import Stack
from harness.session.freshness import Freshness
from harness.session.tables import Tables
from harness.storage.artifacts import Artifacts
from harness.storage.history import History
from harness.storage.ledger import Ledger


class Stacks:
    """Keeps the latest stack and its candidates' columns loaded, so that the next verdict is quick."""

    def __init__(self, tables: Tables, ledger: Ledger, artifacts: Artifacts, freshness: Freshness) -> None:
        self._tables, self._ledger, self._artifacts, self._freshness = tables, ledger, artifacts, freshness
        self._columns: dict[str, OofColumn] = {}  # by key
        self._loaded: tuple[str, Stack] | None = None

    @cached_property
    def problem(self) -> Problem:
        data = self._tables.data
        return Problem(data.target, data.folds, self._tables.scoring_metric)

    @cached_property
    def gini_error(self) -> float:
        return gini_error(self.problem.target)

    def column(self, attempt: Attempt, predictions: Predictions | None = None) -> OofColumn:
        """From the record, unless its `predictions` are at hand."""
        if attempt.key not in self._columns:
            predictions = predictions or self._artifacts.predictions(attempt)
            self._columns[attempt.key] = OofColumn(self.problem, attempt.candidate, predictions)
        self._columns[attempt.key].name = attempt.candidate
        return self._columns[attempt.key]

    def release_columns(self) -> None:
        """Frees the candidates that the loaded stack doesn't use."""
        used = set(self._loaded[1].design.columns) if self._loaded else set()
        self._columns = {key: column for key, column in self._columns.items() if column in used}

    def load(self, version: StackVersion, history: History) -> Stack:
        if self._loaded is None or self._loaded[0] != version.run_id:
            stack = self.of(history.members(version), history.advisers(version), version.non_negative, version.penalty)
            self._loaded = version.run_id, stack
        return self._loaded[1]

    def of(
        self, members: Sequence[Attempt], advisers: Sequence[Attempt], non_negative: bool, penalty: float | None = None
    ) -> Stack:
        """The meta-learner on these candidates. A damaged adviser is passed over. CV chooses a missing `penalty`."""
        advising = []
        for adviser in advisers if members else ():
            try:
                advising.append(self.column(adviser))
            except Damaged as damage:
                warnings.warn(f"{damage} Meanwhile it is passed over.", stacklevel=2)
        return Stack(self.problem, [self.column(member) for member in members], advising, penalty, non_negative)

    def commit(
        self, stack: Stack, history: History, attempts: Sequence[Attempt], change: str, **fields: Any
    ) -> StackVersion | None:
        """Makes `stack` the version after the latest in `history`, unless another process got there first.

        `attempts` hold its members and advisers, and `fields` are further ones of `StackVersion`.
        """
        limits.check("members", len(stack.members))
        of_column = {self._columns.get(attempt.key): attempt for attempt in attempts}
        members = [of_column[column] for column in stack.members]
        weights, intercept = stack.plain_coefficients()
        environments = {}
        if members and self._tables.config.environment:
            environments = self.by_environment(self.problem.in_row_order(stack.eta))
        version = replace(
            history.stack,
            members=[Member(one.candidate, one.run_id, weight, one.marks) for one, weight in zip(members, weights)],
            advisers=[of_column[column].run_id for column in stack.advisers],
            intercept=intercept,
            penalty=stack.penalty,
            non_negative=stack.non_negative,
            fold_scores=stack.score.folds.tolist(),
            environments=environments,
            worst_environment=self._tables.metric.worst(environments),
            joined=None,
            assessment=None,
        )
        version = replace(version, **fields)
        committed = self.append(version, members, history, change)
        if committed:
            self._loaded = committed.run_id, stack
        return committed

    def append(
        self, version: StackVersion, members: Sequence[Attempt], history: History, change: str
    ) -> StackVersion | None:
        """Commits this content as the next version. One that is stale from the start says so for good."""
        self._tables.open_record()
        stale = list(self._freshness.stale(members, history))
        latest = history.stack
        version = replace(version, version=latest.version + 1, parent=latest.run_id, change=change, stale=stale)
        return self._ledger.commit(version)

    def status(self, notes: Sequence[str] = ()) -> Status:
        history = self._ledger.history()
        stale = self._freshness.stale(history.members(), history)
        doubt = [self._freshness.doubt] if self._freshness.doubt else []
        return history.status(self._tables.config.metric, stale, [*notes, *doubt])

    def by_environment(self, predicted: np.ndarray) -> dict[str, float]:
        tables = self._tables
        names = tables.rows.identity["environments"]
        return scores_by_environment(tables.data.target, names, predicted, tables.scoring_metric)
