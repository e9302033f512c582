"""`predict`, `evaluate` and `folds`: what comes back out of a workspace."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import loky
import numpy as np
import pandas as pd

from harness.config import Config
from harness.core.errors import UserError, unknown
from harness.core.files import existing, hash_of_file
from harness.core.results import Attempt, StackVersion
from harness.core.target import Task
from harness.dataset import targets
from harness.parts.part import State
from harness.prediction.predictor import Predictor, leaves
from harness.session import Session
from harness.storage import format_1_faults
from harness.storage.history import History
from harness.tables.ids import align, id_text
from harness.tables.reading import Reading, Source, Table
from harness.workflows.submissions import models_of

CHUNK_ROWS = 100_000
_READING = tuple(Reading.__dataclass_fields__)


@dataclass(frozen=True)
class Request:
    """Which rows, by which model. `settings` are keys of `harness.toml` that hold for this request alone."""

    source: Source | None = None
    version: int | None = None
    candidate: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.settings.keys() - (known := {*_READING, "unfamiliar", "flag_unfamiliar"}):
            raise unknown("option", name, known)

    def config(self, session: Session) -> Config:
        """The workspace's settings under the request's, checked."""
        given = {name: value for name, value in self.settings.items() if value is not None}
        if "sheet" in given:
            given["test_sheet"] = None
        return replace(session.config, **given)

    @property
    def told(self) -> Reading:
        return Reading(**{name: value for name, value in self.settings.items() if name in _READING})


def chosen(history: History, version: int | None, candidate: str | None) -> StackVersion | Attempt:
    if candidate is not None:
        if version is not None:
            raise UserError("Choose a stack with --version or one candidate with --candidate, not both.")
        return history.named(candidate)
    stack = history.stack if version is None else history.version(version)
    if not stack.members:
        raise UserError("The stack is empty. Vet a candidate first, as in `harness vet lightgbm_base`.")
    return stack


def _model(session: Session, history: History, attempt: Attempt) -> State:
    model: State = session.recipe(attempt.run_id) | {"run_id": attempt.run_id, "name": attempt.candidate}
    if attempt.origin == "trained":
        model["groups"] = models_of(session, attempt, keep=False)
        format_1_faults.require_sound(model, Task(**(history.identity or {})["task"]))
        model["outside"] = {name: value for name, value in model.get("outside", {}).items() if name != "files"}
    elif attempt.parts:
        model["parts"] = [
            (_model(session, history, history.attempts[part]), weight)
            for part, weight in zip(attempt.parts, model["weights"])
        ]
    return model


def _frame(session: Session, history: History, model: State) -> State:
    """A model with what it takes to read rows and name the output."""
    assert history.identity is not None
    identity, config = history.identity, session.config
    exposure = session.role_columns(identity).get("exposure")
    return {
        "model": model,
        "task": identity["task"],
        "target": identity["settings"]["target"],
        "id": identity["settings"].get("id"),
        "exposure": exposure and exposure.stored,
        "settings": {name: getattr(config, name) for name in ("decimal", "day_first", "unfamiliar", "flag_unfamiliar")},
    }


def bundle(session: Session, version: int | None, candidate: str | None) -> State:
    history = session.ledger.history()
    what = chosen(history, version, candidate)
    if isinstance(what, Attempt):
        return _frame(session, history, _model(session, history, what))
    parts = [(_model(session, history, history.attempts[member.run_id]), member.weight) for member in what.members]
    return _frame(
        session,
        history,
        {"run_id": what.run_id, "name": f"stack v{what.version}", "parts": parts, "intercept": what.intercept},
    )


def imported(model: State) -> list[State]:
    return [leaf for leaf in leaves(model) if "groups" not in leaf]


def cannot_predict(leaf: State, rows: str) -> UserError:
    return UserError(
        f"{leaf['name']} was imported as predictions, so it has no model for {rows}. Take it out with "
        f"`harness remove {leaf['name']}`, or use an earlier --version or one --candidate."
    )


def predictor_of(session: Session, version: int | None, candidate: str | None) -> Predictor:
    return Predictor(bundle(session, version, candidate), session.config.cores or loky.cpu_count())


def predict(session: Session, request: Request) -> Iterator[pd.DataFrame]:
    """Chunk by chunk, in the input's order."""
    source, config = request.source, request.config(session)
    test = session.root / config.test if config.test else None
    is_file = isinstance(source, str | os.PathLike) and existing(source)
    predictor = predictor_of(session, request.version, request.candidate)
    brought = imported(predictor.model)
    is_test = source is None or bool(test and is_file and test.exists() and _same_content(is_file, test))
    reading = targets.reading_of(config, for_test=is_test)
    if brought and not (is_test and reading.sheet == targets.reading_of(session.config, for_test=True).sheet):
        raise cannot_predict(brought[0], "rows other than the test table's")
    if source is None and test is None and (not brought or predictor.columns):
        raise UserError("Name a file to predict, or set `test` in harness.toml.")
    rows = source if source is not None else test
    given: dict[str, np.ndarray] = {}
    if brought:
        given, bare = _test_predictions(session, brought, test)
        rows = bare if rows is None else rows
    intake = predictor.intake(Table(rows, reading, CHUNK_ROWS), request.told)
    yield from predictor.outputs(intake, config.unfamiliar, config.flag_unfamiliar, given)


def _same_content(one: Path, other: Path) -> bool:
    if one.samefile(other):
        return True
    same_size = one.is_dir() or one.stat().st_size == other.stat().st_size
    return same_size and hash_of_file(one) == hash_of_file(other)


def _test_predictions(
    session: Session, brought: list[State], test: Path | None
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Each imported member's predictions in the test table's order. Without a table, the first one's ids serve."""
    for leaf in brought:
        if leaf["test"] is None:
            raise UserError(
                f"{leaf['name']} came without test predictions. Run `harness remove {leaf['name']}`, then vet its file "
                "again with --test-predictions FILE."
            )
    first = brought[0]["test"]
    bare = pd.DataFrame(
        {session.config.id: first["ids"].to_pandas()} if first["ids"] is not None else {},
        pd.RangeIndex(len(first["values"])),
    )
    wanted, count = session.test_ids if test else (id_text(bare.iloc[:, 0]) if bare.shape[1] else None, len(bare))
    given = {}
    for leaf in brought:
        side, label = leaf["test"], f"The test file of {leaf['name']}"
        if wanted is not None and side["ids"] is not None:
            given[leaf["run_id"]] = side["values"][align(wanted, id_text(side["ids"].to_pandas()), label)]
        elif len(side["values"]) != count or (test and side["table"] not in (None, hash_of_file(test))):
            raise UserError(
                f"{label} has no ids, and was for another test table. Remove that member and vet its files again."
            )
        else:
            given[leaf["run_id"]] = side["values"]
    return given, bare


def out_of_fold(session: Session, request: Request) -> pd.DataFrame:
    """The training rows' predictions with their fold. Rows too early to have one are empty."""
    if request.source is not None:
        raise UserError("--oof gives the training rows' predictions, so it takes no file.")
    history = session.ledger.history()
    what = chosen(history, request.version, request.candidate)
    values = (
        session.predictions(what).oof
        if isinstance(what, Attempt)
        else session.problem.in_row_order(session.ensemble(what, history).eta)
    )
    rows = session.rows.table[session.rows.open]
    table = Predictor(_frame(session, history, {"parts": []})).output(values, rows.get("id"))
    table.insert(table.shape[1], "fold", rows["fold"].to_numpy(), allow_duplicates=True)
    return table


def fold_table(session: Session) -> pd.DataFrame:
    table = session.rows.table.drop(columns=["label", "group"], errors="ignore")
    return table.rename(columns={"id": session.config.id})
