"""`evaluate`: a stack's or a candidate's score on labelled rows."""

from dataclasses import replace

import numpy as np

from harness.core.errors import UserError
from harness.core.results import Evaluation
from harness.dataset import targets
from harness.selection.scoring import Score, Scorer
from harness.session.session import Session, scores_by_environment
from harness.tables.reading import Table, find_column
from harness.tables.schema import Column
from harness.workflows.predict import CHUNK_ROWS, Request, cannot_predict, imported, predictor_of


def evaluate(session: Session, request: Request) -> Evaluation:
    """Scores the request's table or, without one, the holdout. A look at the holdout is recorded first."""
    source, config = request.source, request.config(session)
    if source is None and not session.config.holdout:
        raise UserError("Name a labelled table: this workspace has no holdout (init --holdout FRACTION seals one).")
    if source is None:
        session.data  # noqa: B018  # refuses a training table whose rows have changed
    table = session.train_table() if source is None else Table(source, targets.reading_of(config))
    frame = table.frame[~session.rows.open] if source is None else table.frame
    predictor, metric = predictor_of(session, request.version, request.candidate), session.scoring_metric
    intake = predictor.intake(table, request.told)
    roles = {
        role: column
        for role, column in session.role_columns(session.rows.identity).items()
        if role in ("target", "weight", "exposure") or find_column(column.name, frame)
    }
    if "time" in roles and (kind := targets.time_kind(table, roles["time"].name, config)) != roles["time"].kind:
        roles["time"] = Column(roles["time"].name, kind)
    intake.reader.expect(roles.values())
    target, environments = targets.read_target(intake.reader, frame, roles, session.rows.task)
    if source is None and "group" in session.rows.table:  # copies of a row are no fresh evidence
        target = replace(target, group=session.rows.table["group"].to_numpy()[~session.rows.open])
    if not len(target) or np.ptp(target.y) == 0:
        raise UserError(f"The {len(target):,} row(s) to score need at least two different labels.")
    brought = imported(predictor.model)
    for leaf in brought:
        if source is not None or leaf["holdout"] is None:
            raise cannot_predict(leaf, "these rows")
    looks = _record_look(session, predictor.model["name"]) if source is None else None
    pieces = [
        predictor.parts(intake.take(frame.iloc[rows]), {leaf["run_id"]: leaf["holdout"][rows] for leaf in brought})
        for rows in (slice(start, start + CHUNK_ROWS) for start in range(0, len(frame), CHUNK_ROWS))
    ]
    # The holdout can't be mended, and its look is on record by now.
    intake.conclude("warn" if source is None and config.unfamiliar == "refuse" else config.unfamiliar)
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
