"""Where nodes are loaded, trained and given their fits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import loky
import numpy as np

from harness.core.cache import Cache
from harness.core.errors import Damaged
from harness.core.results import Attempt, StackVersion
from harness.core.target import Task, per_exposure
from harness.dataset.rows import task_in
from harness.dataset.training_data import TrainingData
from harness.parts.part import State
from harness.prediction.kinds import KINDS
from harness.prediction.node import Node, with_inputs_from
from harness.prediction.predictor import Layout, Predictor
from harness.prediction.stacked import Stacked
from harness.recipes.candidate import Candidate
from harness.session.tables import Tables
from harness.storage import format_1_faults
from harness.storage.artifacts import Artifacts
from harness.storage.history import History
from harness.storage.ledger import Ledger
from harness.training.crossval import CrossValidation
from harness.training.executors import DaskExecutor, Executor
from harness.training.inputs import Input


class Workshop:
    """All that a node may ask of a workspace. `scheduler` and `time_limit` are as `Workspace` takes them."""

    def __init__(
        self,
        tables: Tables,
        ledger: Ledger,
        artifacts: Artifacts,
        cache: Cache,
        scheduler: Any = None,
        time_limit: float | None = None,
    ) -> None:
        self.tables, self.artifacts = tables, artifacts
        self._ledger, self._cache = ledger, cache
        self._scheduler, self._time_limit = scheduler, time_limit or tables.config.fit_time_limit

    @cached_property
    def executor(self) -> Executor:
        if self._scheduler is not None:
            return DaskExecutor(self._scheduler, self._time_limit)
        return Executor(self.tables.config.cores, self._time_limit)

    def close(self) -> None:
        if "executor" in vars(self):
            self.executor.close()
            self._cache.trim(self.tables.config.cache_gb * 1e9)

    @property
    def data(self) -> TrainingData:
        return self.tables.data

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """From the record where there is one, since predicting needs no rows."""
        return self._ledger.history().identity or self.tables.rows.identity

    @cached_property
    def task(self) -> Task:
        return task_in(self._identity)

    def node(self, attempt: Attempt, history: History) -> Node:
        """A judged candidate's tree, without fits."""
        inputs = tuple(self.node(history.attempts[run_id], history) for run_id in attempt.inputs)
        state = self.artifacts.node_state(attempt)
        return KINDS[attempt.origin](task=self.task, attempt=attempt, inputs=inputs, **state)

    def stacked(self, stack: StackVersion, history: History) -> Node:
        """A stack version's tree, without fits."""
        return Stacked(
            task=self.task,
            attempt=Attempt(f"stack v{stack.version}", run_id=stack.run_id),
            inputs=tuple(self.node(attempt, history) for attempt in history.members(stack)),
            weights=[member.weight for member in stack.members],
            intercept=stack.intercept,
        )

    def with_fits(self, root: Node, keep: bool = False) -> Node:
        """The tree, able to predict. `keep` stores in the record all that this takes."""
        ready: dict[str, Node] = {}
        for node in root.walk():
            ready[node.run_id] = replace(node, inputs=with_inputs_from(node, ready)).with_fits(self, keep)
            format_1_faults.require_sound(ready[node.run_id])
        return ready[root.run_id]

    def predictor(self, root: Node) -> Predictor:
        return Predictor(self.with_fits(root), self.layout, self.tables.config.cores or loky.cpu_count())

    @cached_property
    def layout(self) -> Layout:
        settings, config = self._identity["settings"], self.tables.config
        exposure = self.tables.role_columns(self._identity).get("exposure")
        taken_along = {
            name: getattr(config, name) for name in ("decimal", "day_first", "unfamiliar", "flag_unfamiliar")
        }
        return Layout(
            self.task, settings["target"], settings.get("id"), exposure.stored if exposure else None, taken_along
        )

    def rates(self, node: Node) -> np.ndarray:
        """A judged node's OOF predictions, per unit of exposure."""
        oof = self.artifacts.predictions(node.attempt).oof
        return per_exposure(oof.astype(np.float64), self.data.target.exposure)

    def cross_validation(
        self,
        candidate: Candidate,
        inputs: Sequence[Node] = (),
        table: Path | None = None,
        columns: list[str] | None = None,
        digest: str | None = None,
    ) -> CrossValidation:
        """See `CrossValidation`. By default it is on the table as it is now."""
        bound = [Input(one.attempt.key, partial(self.rates, one), partial(one.replay, workshop=self)) for one in inputs]
        table = table or self.tables.table
        return CrossValidation(candidate, table, self.executor, self._cache, self._outside, bound, columns, digest)

    def _outside(self, key: str) -> State | None:
        earlier = self._ledger.history().judged(key)
        with suppress(Damaged):
            return self.artifacts.node_state(earlier).get("outside") if earlier else None
        return None
