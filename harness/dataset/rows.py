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
        return Task(**self.identity["task"] | {"classes": tuple(self.identity["task"]["classes"])})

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


def fixed_settings(config: Config) -> dict[str, Any]:
    """Those of the settings in use that can't change within a stack."""
    settings = {name: getattr(config, name) for name in FIXED_SETTINGS if getattr(config, name) is not None}
    if not config.split_copies:  # so that a table keeps the experiment's name that earlier formats gave it
        del settings["split_copies"]
    return settings
