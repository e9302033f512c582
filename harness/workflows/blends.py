"""Blends and neutralizations: candidates made from other candidates' predictions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from harness.core.errors import NotApplicable, UserError
from harness.core.files import hash_of
from harness.core.folds import Folds
from harness.core.formatting import figure, plus_minus
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.core.target import per_exposure, times_exposure
from harness.dataset.training_data import load_data
from harness.encoders.base import matching
from harness.encoders.pipeline import fit_encoders
from harness.parts.matrix import fit_scaling
from harness.parts.part import Context, State
from harness.prediction.predictor import Trained, clip_to_range, linear_basis
from harness.recipes.blends import Blend, Neutralized
from harness.recipes.loading import Named
from harness.recipes.source import source_or_summary
from harness.selection.scoring import Score, Scorer
from harness.session import Session
from harness.training.crossval import CrossValidation
from harness.workflows.submissions import Applicant, retraining

STRENGTHS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
MOST_ENVIRONMENT_FOLDS = 6
Resolve = Callable[[str], Attempt]


def blend(session: Session, named: Named, resolve: Resolve) -> Applicant:
    assert isinstance(named.recipe, Blend)
    return _combination(
        session, named, [(resolve(name), float(weight)) for name, weight in named.recipe.weights.items()]
    )


def _combination(
    session: Session,
    named: Named,
    parts: list[tuple[Attempt, float]],
    projection: State | None = None,
    notes: tuple[str, ...] = (),
) -> Applicant:
    target = session.data.target
    if held := [part.candidate for part, _ in parts if part.held_back]:
        raise UserError(f"{named.name} rests on {held[0]}, which is held back. Settle that one first.")
    rates = np.sum([weight * _rates(session, session.predictions(part)) for part, weight in parts], axis=0)
    if projection:
        rates -= _linear_part(session, projection)
    rates, touched = clip_to_range(rates, target.task)
    oof = times_exposure(rates, target.exposure).astype(target.task.dtype)
    attempt = Attempt(
        named.name,
        hash_of([(part.key, weight) for part, weight in parts], oof),
        origin=type(named.recipe).__name__.lower(),
        family=type(named.recipe).__name__,
        parts=[part.run_id for part, _ in parts],
        tries=max(part.tries for part, _ in parts),
        marks=sorted({mark for part, _ in parts for mark in part.marks}),
        notes=[*notes, f"Clipping into the valid range touched {touched:,} row(s)."],
    )
    recipe = {"weights": [weight for _, weight in parts], "projection": projection}
    params = {f"weight.{part.candidate}": weight for part, weight in parts}
    predictions = Predictions(oof, all(part.calibrated for part, _ in parts))
    return Applicant(attempt, recipe, predictions, params, {"candidate.py": source_or_summary(named)})


def _rates(session: Session, predictions: Predictions) -> np.ndarray:
    return per_exposure(predictions.oof.astype(np.float64), session.data.target.exposure)


def _linear_part(session: Session, projection: State) -> np.ndarray:
    names = [column["name"] for column in projection["schema"]]
    table = session.table_for({"hashes": dict.fromkeys(names, "")} | projection)  # format 1 kept no hashes here
    basis = linear_basis(projection, load_data(table).frame[names])
    return basis @ projection["weights"] + projection["offset"]


def _projection(session: Session, columns: Any, rates: np.ndarray, known: np.ndarray) -> State:
    """The least-squares fit of the `known` rows' predictions on the columns, centred so that it keeps the mean."""
    from sklearn.linear_model import Ridge

    frame = session.data.frame[matching(session.data.frame, columns)]
    states, matrix = fit_encoders((), frame, session.data.target, Context(), max(len(frame) // 1000, 2))
    projection = {
        "schema": session.data.stored_schema(frame),
        "hashes": {name: session.data.column_hashes[name] for name in frame},
        "states": states,
        "scaling": fit_scaling(matrix),
    }
    fit = Ridge(alpha=1e-3, tol=1e-8).fit(linear_basis(projection, frame)[known].astype(np.float64), rates[known])
    return projection | {"weights": np.atleast_2d(fit.coef_).T, "offset": fit.intercept_ - rates[known].mean(axis=0)}


def neutralized(session: Session, named: Named, resolve: Resolve) -> Applicant:
    recipe = named.recipe
    assert isinstance(recipe, Neutralized)
    if recipe.strength is None and len(session.rows.identity["environments"]) < 2:
        raise NotApplicable(
            "Neutralization chooses its strength on held-out environments. Init with --environment, or give strength=."
        )
    base, linear = resolve(recipe.base), resolve(recipe.subtract) if recipe.subtract else None
    strength, note = (
        (recipe.strength, f"Strength {recipe.strength:g}, as given.")
        if recipe.strength is not None
        else _choose(session, recipe, base, linear)
    )
    if linear:
        return _combination(session, named, [(base, 1.0), (linear, -strength)], notes=(note,))
    rates = _rates(session, session.predictions(base))
    projection = _projection(session, recipe.columns, rates, np.flatnonzero(~np.isnan(rates[:, 0])))
    scaled = {name: strength * projection[name] for name in ("weights", "offset")}
    return _combination(session, named, [(base, 1.0)], projection | scaled, (note,))


def _environment_folds(session: Session) -> Folds:
    if session.config.leave_environment_out or session.config.time:
        return session.data.folds
    codes = np.unique(np.asarray(session.data.target.environment), return_inverse=True)[1]
    return Folds((codes * min(MOST_ENVIRONMENT_FOLDS, codes.max() + 1) // (codes.max() + 1)).astype(np.int16))


def _fold_models(session: Session, attempt: Attempt, folds: Folds) -> Callable[[int], np.ndarray]:
    """Every row's prediction by the models of one of `folds`."""
    if attempt.parts:
        history, recipe = session.ledger.history(), session.recipe(attempt.run_id)
        parts = [_fold_models(session, history.attempts[run_id], folds) for run_id in attempt.parts]
        linear = _linear_part(session, recipe["projection"]) if recipe["projection"] else 0
        return lambda fold: np.sum([share * part(fold) for part, share in zip(parts, recipe["weights"])], 0) - linear
    training = retraining(session, attempt)
    if folds is not session.data.folds:
        data = replace(training.data, folds=folds, rows_hash=hash_of(session.data.rows_hash, folds.of_row))
        name = f"table-{hash_of(training.table.name, folds.of_row)}"
        if not (path := session.cache.path(name, name)).exists():
            data.save(path)
        training = CrossValidation(training.candidate, data, path, session.executor, session.cache, training.columns)
    training.predictions()  # fits all the folds side by side

    def predict(fold: int) -> np.ndarray:
        trained = Trained(training.recipe | {"groups": training.models([fold])}, session.data.target.task)
        frame = trained.prepare(training.data.frame[training.columns])
        return np.sum([trained.predict_group(place, frame) for place in range(len(trained.groups))], axis=0)

    return predict


def _on_unseen(
    session: Session, recipe: Neutralized, base: Attempt, linear: Attempt | None, folds: Folds
) -> tuple[np.ndarray, np.ndarray]:
    """Each environment's predictions and their linear part, both fitted without it, as they will be for new rows."""
    of_base, of_linear = _fold_models(session, base, folds), linear and _fold_models(session, linear, folds)
    rates, removed = np.zeros((2, len(session.data.target), session.data.target.task.outputs))
    for fold, (seen, unseen) in enumerate(folds.split()):
        predicted = of_base(fold)
        part = (
            of_linear(fold)
            if of_linear
            else _linear_part(session, _projection(session, recipe.columns, predicted, seen))
        )
        rates[unseen], removed[unseen] = predicted[unseen], part[unseen]
    return rates, removed


def _choose(session: Session, recipe: Neutralized, base: Attempt, linear: Attempt | None) -> tuple[float, str]:
    folds, target, metric = _environment_folds(session), session.data.target, session.scoring_metric
    rates, removed = _on_unseen(session, recipe, base, linear, folds)
    held = [(rows, Scorer(target.take(rows), metric)) for _, rows in folds.split()]

    def score(changed: np.ndarray) -> Score:
        predicted = times_exposure(clip_to_range(changed, target.task)[0], target.exposure)
        return Score.of([scorer(predicted[rows]) for rows, scorer in held])

    def best(change: np.ndarray) -> tuple[float, Score]:
        return max(
            ((strength, score(rates - strength * change)) for strength in STRENGTHS),
            key=lambda pair: metric.sign * pair[1].mean,
        )

    plain, (strength, found) = score(rates), best(removed)
    # Subtracting a model also lowers the mean prediction, which plain scaling would do as well.
    rival = max(
        [plain, best(rates)[1]] if linear and not metric.ranks_only else [plain], key=lambda one: metric.sign * one.mean
    )
    gain, error = found.gain_over(rival, metric)
    against = "plain scaling" if rival is not plain else "doing nothing"
    against += f" ({metric.name} {figure(rival.mean)})"
    figures = f"on held-out environments, strength {strength:g} gains {plus_minus(gain, error)} over {against}."
    if gain <= 2 * error:
        return 0.0, f"Neutralization doesn't help here, so its strength is 0: {figures}"
    return strength, f"Neutralization helps: {figures}"
