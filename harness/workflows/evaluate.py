"""`evaluate`: a stack's or a candidate's score on labelled rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.config import Config
from harness.core.errors import UserError
from harness.core.metrics import Metric
from harness.core.results import Evaluation
from harness.core.target import Labels, times_exposure
from harness.dataset import targets
from harness.prediction.imported import imported_in
from harness.prediction.intake import Intake
from harness.prediction.predictor import Predictor
from harness.selection.scoring import Score, Scorer, scores_by_environment
from harness.session import Session
from harness.session.tables import Tables
from harness.tables.reading import Table, find_column
from harness.tables.schema import Column
from harness.workflows.choice import Request, predictor_for
from harness.workflows.predict import CHUNK_ROWS


def evaluate(session: Session, request: Request) -> Evaluation:
    """Scores the request's table or, without one, the holdout. A look at holdout rows is recorded first."""
    tables, config, is_holdout = session.tables, request.over(session.config), request.source is None
    if is_holdout and not config.holdout:
        raise UserError("Name a labelled table: this workspace has no holdout (init --holdout FRACTION seals one).")
    if request.source is None:
        tables.data  # noqa: B018  # refuses a training table whose rows have changed
        table = tables.train_table()
        frame = table.frame[~tables.rows.open]
    else:
        table = Table(request.source, targets.reading_of(config))
        frame = table.frame
    predictor, metric = predictor_for(session, request), tables.scoring_metric
    intake = predictor.intake(table, request.told)
    target, environments = _labels(tables, config, intake, frame)
    if is_holdout and "group" in tables.rows.table:  # copies of a row are no fresh evidence
        target = replace(target, group=tables.rows.table["group"].to_numpy()[~tables.rows.open])
    brought = {}
    for node in imported_in(predictor.root):
        if not is_holdout or node.holdout is None:
            raise node.lacks_model_for("these rows")
        brought[node.run_id] = node.holdout

    in_sample, sealed = (0, len(frame)) if is_holdout else _known_rows(tables, frame, target)
    look = None
    if sealed:  # before any score exists, so that no look goes unrecorded
        tables.open_record()
        look = session.ledger.start(f"holdout look at {predictor.root.name}", "look")
    predicted = _predictions(predictor, intake, frame, brought)
    # The holdout can't be mended, and its look is on record by now.
    intake.conclude("warn" if is_holdout and config.unfamiliar == "refuse" else config.unfamiliar)
    result = _scored(predictor, predicted, target, environments, metric)
    if in_sample:
        note = (
            f"{in_sample:,} of these rows are training rows, so the score is in-sample, and flatters. For an honest "
            "one, see `harness status`, or score other rows."
        )
        result = replace(result, in_sample=in_sample, notes=[note])
    if look:
        result = replace(result, holdout_looks=session.ledger.history().holdout_looks)
        scores = {"holdout_score": result.score, "holdout_se": result.score_se} if is_holdout else {}
        session.ledger.finish(look, {"model": predictor.root.name, "holdout_rows": sealed}, scores)
    return result


def _labels(tables: Tables, config: Config, intake: Intake, frame: pd.DataFrame) -> tuple[Labels, list[str]]:
    """The rows' labels, and the names of their environments. Groups, times and environments may be absent."""
    roles = {
        role: column
        for role, column in tables.role_columns(tables.rows.identity).items()
        if role in ("target", "weight", "exposure") or find_column(column.name, frame)
    }
    if "time" in roles:
        kind = targets.time_kind(intake.table, roles["time"].name, config)
        if kind != roles["time"].kind:
            roles["time"] = Column(roles["time"].name, kind)
    intake.reader.expect(roles.values())
    target, environments = targets.read_target(intake.reader, frame, roles, tables.rows.task)
    if not len(target) or np.ptp(target.y) == 0:
        raise UserError(f"The {len(target):,} row(s) to score need at least two different labels.")
    return target, environments


def _known_rows(tables: Tables, frame: pd.DataFrame, target: Labels) -> tuple[int, int]:
    """How many of the rows were trained on, and how many are in the holdout."""
    id_column = tables.config.id and find_column(tables.config.id, frame)
    places = tables.rows.places_of(target.y, frame[id_column] if id_column else None)
    in_sample = int(tables.rows.open[places].sum())
    return in_sample, len(places) - in_sample


def _predictions(
    predictor: Predictor, intake: Intake, frame: pd.DataFrame, brought: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Those of the root and of its inputs, by run id."""
    pieces: dict[str, list[np.ndarray]] = {node.run_id: [] for node in (predictor.root, *predictor.root.inputs)}
    for start in range(0, len(frame), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        chunk = intake.take(frame.iloc[rows])
        rates = predictor.rates(chunk, {run_id: values[rows] for run_id, values in brought.items()})
        for run_id, so_far in pieces.items():
            so_far.append(times_exposure(rates[run_id], chunk.exposure))
    return {run_id: np.concatenate(of_node) for run_id, of_node in pieces.items()}


def _scored(
    predictor: Predictor, predicted: dict[str, np.ndarray], target: Labels, environments: list[str], metric: Metric
) -> Evaluation:
    """What the root is built on count as its members; a root with no inputs is its own."""
    root, scorer = predictor.root, Scorer(target, metric)
    whole = Score.of([scorer(predicted[root.run_id])])
    members = {node.name: Score.of([scorer(predicted[node.run_id])]) for node in root.inputs} or {root.name: whole}
    best = max(members, key=lambda name: metric.sign * members[name].mean)
    lead, lead_se = whole.gain_over(members[best], metric)
    by_environment = scores_by_environment(target, environments, predicted[root.run_id], metric)
    return Evaluation(
        metric=metric.name,
        score=whole.mean,
        score_se=whole.se,
        rows=len(target),
        members={name: score.mean for name, score in members.items()},
        best_member=best,
        lead=lead,
        lead_se=lead_se,
        environments=by_environment,
        worst_environment=metric.worst(by_environment),
    )
