"""`init` in a folder that is a workspace already: what its settings and its stack mean for the new call."""

import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from harness.config import FILE, Config
from harness.core.errors import HarnessError, UserError
from harness.core.metrics import Metric
from harness.dataset import building
from harness.dataset.rows import Rows
from harness.parts.labels import class_numbers
from harness.session import Session
from harness.tables.reading import find_column

# Giving the first of these puts the others' old values out of date.
_FOLLOW = {
    "target": ("task", "positive", "metric", "exposure"),
    "task": ("positive", "metric"),
    "time": ("group", "fold_column", "leave_environment_out"),
    "group": ("time",),
    "fold_column": ("time", "leave_environment_out"),
    "leave_environment_out": ("time", "fold_column"),
}


class Earlier:
    """The workspace as it was before this `init`."""

    def __init__(self, root: Path) -> None:
        self.root, self._session = root, Session(root)
        self.config = self._session.config

    @cached_property
    def rows(self) -> Rows | None:
        return self._session.tables.stored_rows()

    @cached_property
    def inferred(self) -> dict[str, Any]:
        try:
            return self.rows.inferred if self.rows else {}
        except HarnessError:  # a new stack is the way out of a damaged record, so it must not need one
            return {}

    def under(self, given: dict[str, Any]) -> dict[str, Any]:
        """The file's settings with the given ones over them. Lists of columns and of missing codes add up."""
        old = {name: value for name, value in vars(self.config).items() if value is not None}
        for name, followers in _FOLLOW.items():
            if name in given and str(given[name]).casefold() != str(old.get(name)).casefold():
                old = {key: value for key, value in old.items() if key not in followers}
        if self.config.test:
            old["test"] = self.root / self.config.test
        chosen = self.inferred.get("kinds", {})
        old["columns"] = {name: kind for name, kind in self.config.columns.items() if chosen.get(name) != kind}
        options = old | given | {"columns": old["columns"] | given.get("columns", {})}
        lists = {name: given[name] for name in ("drop", "categorical", "text", "missing") if name in given}
        for name, added in vars(replace(self.config, **lists)).items():
            if name in lists:
                options[name] = tuple(dict.fromkeys(old[name] + added))
        return options

    def without_absent_columns(
        self, config: Config, frame: pd.DataFrame, given: dict[str, Any]
    ) -> tuple[Config, list[str]]:
        """For a new stack on another table: without the jobs whose columns it lacks, and a note on each."""
        absent = {
            role: name
            for role, name in config.roles.items()
            if role not in (*given, "target") and not find_column(name, frame)
        }
        notes = [f"`{role}` is no longer set, as the table has no column {name!r}." for role, name in absent.items()]
        unset: dict[str, Any] = dict.fromkeys(absent)
        if "environment" in absent:
            unset["leave_environment_out"] = False
        return replace(config, **unset), notes

    def has_let_in(self, name: str) -> bool:
        """Whether a column that is not on `drop` was once put there, or has been a feature."""
        return name in self.inferred.get("left_out", ()) or name in self.config.columns

    def same_stack(
        self, config: Config, labelled: building.Labelled, metric: Metric
    ) -> tuple[Config, building.Labelled]:
        """Refuses rows or settings that aren't the stack's; else gives both as the stack has them."""
        assert self.rows is not None
        stored_positive = self.rows.identity["settings"].get("positive")
        if (
            stored_positive
            and config.positive
            and class_numbers([str(config.positive)], self.rows.task.classes)[0] == 1
        ):
            config = replace(config, positive=stored_positive)  # format 1 spelt True as 1
        try:
            self.rows.require_same_settings(config, metric)
            if labelled.prints != self.rows.identity["prints"]:
                labelled = building.read_labelled(labelled.table, config, metric, self.rows)
        except UserError as error:
            raise self._holds_another() from error
        return replace(config, experiment=self.config.experiment, format=self.config.format), labelled

    def _holds_another(self) -> UserError:
        return UserError(
            f"This folder already holds the stack {self.config.experiment!r}, on other rows or settings. Add --new "
            f"to start another one here; the old one stays in MLflow, and its {FILE} is kept."
        )

    def make_way(self, config: Config, new: bool) -> Config:
        """Keeps what the old stack needs before its settings change. A new stack gets a name of its own."""
        if not new:
            if self.rows and "format" not in self.rows.identity and self._session.ledger.history().identity:
                self._session.artifacts.format_1_spelling  # noqa: B018  # stores it
            return config
        kept = len(list(self.root.glob("harness.*.toml"))) + 1
        while (self.root / f"harness.{kept}.toml").exists():
            kept += 1
        shutil.copy(self.root / FILE, self.root / f"harness.{kept}.toml")
        return replace(config, experiment=f"{config.experiment}-{kept + 1}")
