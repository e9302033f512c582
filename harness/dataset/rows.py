"""What a stack is tied to: every row's id, label and fold, and the settings that gave them meaning."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.config import FILE, Config
from harness.core.errors import UserError, examples
from harness.core.files import whole_file
from harness.core.folds import HOLDOUT, Folds
from harness.core.metrics import Metric
from harness.core.target import Task
from harness.tables.ids import id_text

FIXED_SETTINGS = (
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
    "split_copies",
)
NEW_STACK = (
    f"Put it back, or start a new stack with `harness init --new`; the old one stays in MLflow, and its {FILE} is kept."
)


@dataclass(frozen=True)
class Rows:
    """`table` has `label` and `fold`, `id` if there is one, and `group` where copies of a row are kept together."""

    table: pd.DataFrame
    identity: dict[str, Any]
    inferred: dict[str, Any] = field(default_factory=dict)  # what `init` chose itself, to tell the user's edits

    def save(self, path: Path) -> None:
        table = self.table.copy(deep=False)
        table.attrs = {"identity": json.dumps(self.identity), "inferred": json.dumps(self.inferred)}
        with whole_file(path, durable=True) as scratch:
            table.to_parquet(scratch, index=False)

    @classmethod
    def load(cls, path: Path) -> "Rows":
        table = pd.read_parquet(path)
        notes, table.attrs = table.attrs, {}
        return cls(table, json.loads(notes["identity"]), json.loads(notes.get("inferred", "{}")))

    @property
    def folds(self) -> Folds:
        return Folds(self.table["fold"].to_numpy(), bool(self.identity["settings"].get("time")))

    @property
    def open(self) -> np.ndarray:
        """A mask of the rows outside the holdout."""
        return self.table["fold"].to_numpy() != HOLDOUT

    @property
    def task(self) -> Task:
        return task_in(self.identity)

    def places_of(self, labels: np.ndarray, ids: pd.Series | None) -> np.ndarray:
        """The places here of those of another table's rows that are the same rows.

        Tables often number their rows alike, so ids count only if the labels agree too. Without ids, the labels
        must be those of the whole table, of the rows outside the holdout or of the holdout, in order.
        """
        own, nothing = self.table["label"].to_numpy(), np.empty(0, np.intp)
        if ids is not None and "id" in self.table:
            places = pd.Index(id_text(self.table["id"])).get_indexer(id_text(ids))
            shared, theirs = places[places >= 0], labels[places >= 0]
            if len(shared) and np.ptp(theirs) > 0 and np.allclose(own[shared], theirs, rtol=1e-6, atol=0):
                return shared
        for rows in (np.arange(len(own)), np.flatnonzero(self.open), np.flatnonzero(~self.open)):
            if len(rows) == len(labels) and np.allclose(own[rows], labels, rtol=1e-6, atol=0):
                return rows
        return nothing

    def require_same_settings(self, config: Config, metric: Metric | None = None) -> None:
        before, now = self.identity["settings"], fixed_settings(config)
        changed = [
            name
            for name in FIXED_SETTINGS
            if before.get(name) != now.get(name) and str(before.get(name)) != str(now.get(name))
        ]
        same_metric = (self.identity["metric"], self.identity["greater_is_better"])
        if metric and (metric.name, metric.greater_is_better) != same_metric:
            changed.append("metric")
        if changed:
            raise UserError(
                f"{FILE}: {examples(changed)} changed since this stack began, so its scores wouldn't compare. "
                f"{NEW_STACK}"
            )


def task_in(identity: dict[str, Any]) -> Task:
    return Task(**identity["task"] | {"classes": tuple(identity["task"]["classes"])})


def fixed_settings(config: Config) -> dict[str, Any]:
    """Those of the settings in use that can't change within a stack."""
    settings = {name: getattr(config, name) for name in FIXED_SETTINGS if getattr(config, name) is not None}
    if not config.split_copies:  # so that a table keeps the experiment's name that earlier formats gave it
        del settings["split_copies"]
    return settings
