"""`predict`, `evaluate` and `folds`: what comes back out of a workspace."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import loky
import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.files import hash_of_file
from harness.core.records import Attempt, Evaluation, Stack
from harness.parts.part import State
from harness.selection.scoring import Score, Scorer
from harness.storage.history import History
from harness.tables.ids import align, id_text
from harness.tables.reading import Source, existing, read_chunks, read_table
from harness.training.predictor import Predictor, leaves
from harness.workflows import dataset, targets
from harness.workflows.session import Session, scores_by_environment
from harness.workflows.submissions import models_of

CHUNK_ROWS = 100_000


def chosen(history: History, version: int | None, candidate: str | None) -> Stack | Attempt:
    if candidate is not None:
        if version is not None:
            raise UserError("Choose a stack with --version or one candidate with --candidate, not both.")
        return history.named(candidate)
    stack = history.stack if version is None else history.version(version)
    if not stack.members:
        raise UserError("The stack is empty. Vet a candidate first, as in `harness vet lightgbm_base`.")
    return stack


def _model(session: Session, history: History, attempt: Attempt) -> State:
    model = session.recipe(attempt.run_id) | {"run_id": attempt.run_id, "name": attempt.candidate}
    if attempt.origin == "trained":
        model["groups"] = models_of(session, attempt, keep=False)
    elif attempt.parts:
        model["parts"] = [
            (_model(session, history, history.attempts[part]), weight)
            for part, weight in zip(attempt.parts, model["weights"])
        ]
    return model


def _frame(session: Session, history: History, model: State) -> State:
    """A model with what it takes to read rows and name the output."""
    assert history.identity is not None
    settings = history.identity["settings"]
    names = {name: settings.get(name) for name in ("target", "id", "exposure")}
    return names | {
        "model": model,
        "task": history.identity["task"],
        "spelling": asdict(targets.spelling_of(session.config)),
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


def _predictor(session: Session, version: int | None, candidate: str | None) -> Predictor:
    return Predictor(bundle(session, version, candidate), session.config.cores or loky.cpu_count())


def predict(
    session: Session, source: Source | None, version: int | None, candidate: str | None
) -> Iterator[pd.DataFrame]:
    """Chunk by chunk, in the input's order."""
    test = session.root / session.config.test if session.config.test else None
    is_file = isinstance(source, str | os.PathLike) and existing(source)
    predictor = _predictor(session, version, candidate)
    brought = imported(predictor.model)
    given: dict[str, np.ndarray] = {}
    if source is not None and brought and not (test and is_file and hash_of_file(is_file) == hash_of_file(test)):
        raise cannot_predict(brought[0], "rows other than the test table's")
    if source is None and test is None and (not brought or predictor.columns):
        raise UserError("Name a file to predict, or set `test` in harness.toml.")
    rows = source if source is not None else test
    if brought:
        given, bare = _test_predictions(session, brought, test)
        rows = bare if rows is None else rows
    start = 0
    for chunk in read_chunks(rows, CHUNK_ROWS):
        yield predictor.predict(chunk, {run_id: values[start : start + len(chunk)] for run_id, values in given.items()})
        start += len(chunk)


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


def out_of_fold(session: Session, source: Source | None, version: int | None, candidate: str | None) -> pd.DataFrame:
    """The training rows' predictions with their fold. Rows too early to have one are empty."""
    if source is not None:
        raise UserError("--oof gives the training rows' predictions, so it takes no file.")
    history = session.ledger.history()
    what = chosen(history, version, candidate)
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
    table = session.rows.table.drop(columns="label")
    table.attrs = {}
    return table.rename(columns={"id": session.config.id})


def evaluate(session: Session, source: Source | None, version: int | None, candidate: str | None) -> Evaluation:
    if source is None and not session.config.holdout:
        raise UserError("Name a labelled table: this workspace has no holdout (init --holdout FRACTION seals one).")
    if source is None:
        session.data  # noqa: B018  # refuses a training table whose rows have changed
    frame = read_table(session.train_file if source is None else source)
    frame = frame[~session.rows.open].reset_index(drop=True) if source is None else frame
    predictor, metric = _predictor(session, version, candidate), session.metric
    target, environments = targets.read_target(
        frame, session.config, dataset.task_from(session.rows.identity), all_roles=False
    )
    if not len(target) or np.ptp(target.y) == 0:
        raise UserError(f"The {len(target):,} row(s) to score need at least two different labels.")
    brought = imported(predictor.model)
    for leaf in brought:
        if source is not None or leaf["holdout"] is None:
            raise cannot_predict(leaf, "these rows")
    looks = _record_look(session, predictor.model["name"]) if source is None else None
    pieces = [
        predictor.parts(frame[rows], {leaf["run_id"]: leaf["holdout"][rows] for leaf in brought})
        for rows in (slice(start, start + CHUNK_ROWS) for start in range(0, len(frame), CHUNK_ROWS))
    ]
    scorer = Scorer(target, metric)
    models = [predictor.model, *(part for part, _ in predictor.model.get("parts", [(predictor.model, 1)]))]
    predicted = [np.concatenate([piece[model["run_id"]] for piece in pieces]) for model in models]
    whole, *members = (Score.of([scorer(values)]) for values in predicted)
    best = max(range(len(members)), key=lambda place: metric.sign * members[place].mean)
    by_environment = scores_by_environment(target, environments, predicted[0], metric)
    result = Evaluation(
        metric.name,
        whole.mean,
        whole.se,
        len(target),
        {model["name"]: score.mean for model, score in zip(models[1:], members)},
        models[best + 1]["name"],
        *whole.gain_over(members[best], metric),
        by_environment,
        metric.worst(by_environment),
        looks and looks[1],
    )
    if looks:
        session.ledger.finish(
            looks[0], {"model": predictor.model["name"]}, {"holdout_score": result.score, "holdout_se": result.score_se}
        )
    return result


def _record_look(session: Session, name: str) -> tuple[str, int]:
    """Before any score exists, so that no look goes unrecorded."""
    session.open_record()
    return session.ledger.start(f"holdout look at {name}", "look"), session.ledger.history().holdout_looks
