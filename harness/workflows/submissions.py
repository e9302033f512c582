"""A submission is a candidate on its way to the judge: its predictions, and what its run will hold."""

import json
import pickle
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness import usercode
from harness.core.errors import UserError, examples
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.dataset.training_data import load_data
from harness.parts.part import State
from harness.recipes.candidate import Candidate
from harness.recipes.loading import Named
from harness.recipes.source import source_or_summary
from harness.session import Session
from harness.training.crossval import CrossValidation


@dataclass
class Applicant:
    attempt: Attempt  # as far as it is known before the verdict
    recipe: State  # what predicting new rows, or fitting again, will need
    predictions: Predictions | None = None
    params: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    training: CrossValidation | None = None
    trusted: bool = False
    doubt: str | None = None  # why it is to be held back, whatever its OOF predictions show


def parameters(candidate: Candidate) -> dict[str, Any]:
    params = {f"model.{name}": value for name, value in candidate.model.get_params().items() if value is not None}
    settings = {name: getattr(candidate, name) for name in ("encoders", "resampler", "keep", "drop")}
    shown = {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items() if value}
    function = {"features": getattr(candidate.features, "__name__", "function")} if candidate.features else {}
    return {"model": candidate.model.label, "seeds": candidate.seeds} | params | shown | function


def to_train(session: Session, named: Named) -> Applicant:
    """Checks the candidate and works out its key. Nothing is trained yet."""
    assert isinstance(named.recipe, Candidate)
    training = session.cross_validation(named.recipe)
    labels: dict[str, Any] = named.recipe.tags
    return Applicant(
        Attempt(named.name, training.key, tries=named.tries, **labels),
        training.recipe,
        params=parameters(named.recipe) | {f"version.{name}": version for name, version in training.versions.items()},
        files={"candidate.py": source_or_summary(named), "libraries.json": json.dumps(training.versions, indent=1)},
        training=training,
    )


def changed_columns(session: Session, recipe: State) -> list[str]:
    """The columns whose values, read as a trained candidate reads them, are no longer those it was trained on."""
    if "hashes" not in recipe:
        return []
    now = load_data(session.table_for(recipe)).column_hashes
    return [name for name, digest in recipe["hashes"].items() if now.get(name) != digest]


def models_of(session: Session, attempt: Attempt, keep: bool) -> list[State]:
    """A trained candidate's fits: from its run, else from the cache, else fitted again. `keep` stores them."""
    if stored := session.ledger.store.fetch(attempt.run_id, "models.pkl"):
        return pickle.loads(stored.read_bytes())
    training = retraining(session, attempt)
    groups = training.models()
    if training.key_today != attempt.key:
        _require_same_predictions(attempt, session.predictions(attempt).oof, training.predictions().oof)
    if keep:
        session.ledger.store.put(attempt.run_id, "models.pkl", pickle.dumps(groups))
    return groups


def _require_same_predictions(attempt: Attempt, recorded: np.ndarray, refitted: np.ndarray) -> None:
    if not np.allclose(refitted, recorded, rtol=0, atol=1e-3 * np.nanstd(recorded) + 1e-12, equal_nan=True):
        raise UserError(
            f"{attempt.candidate}'s fits weren't kept, and fitting it again gives other predictions: a library, or a "
            "file that it reads, has changed. Vet it again."
        )


def retraining(session: Session, attempt: Attempt) -> CrossValidation:
    recipe = session.recipe(attempt.run_id)
    if "candidate" not in recipe:
        raise UserError(f"{attempt.candidate} wasn't trained here, so it can't be fitted again.")
    if changed := changed_columns(session, recipe):
        raise UserError(
            f"{attempt.candidate} was vetted on columns that have since changed: {examples(changed)}. Vet it again."
        )
    training = session.cross_validation(
        usercode.loads(recipe["candidate"]), list(recipe["hashes"]), session.table_for(recipe)
    )
    return training.resuming(recipe, attempt.key)


def keep_models(session: Session, attempt: Attempt, attempts: dict[str, Attempt]) -> None:
    """Stores in the record all that a member needs to predict, a blend's parts included."""
    if attempt.origin == "trained" and not session.ledger.store.has(attempt.run_id, "models.pkl"):
        models_of(session, attempt, keep=True)
    for run_id in attempt.parts:
        keep_models(session, attempts[run_id], attempts)
