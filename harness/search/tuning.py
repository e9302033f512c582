"""An Optuna session on what a candidate adds to the stack."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from harness.core.errors import CandidateFailed, UserError
from harness.core.files import hash_of
from harness.core.results import Attempt
from harness.prediction.node import Node
from harness.recipes import loading
from harness.recipes.candidate import Candidate
from harness.recipes.loading import Named
from harness.recipes.source import tuned_source, write_candidate
from harness.search.trials import Space, Trials, census
from harness.session import Session
from harness.storage.history import History
from harness.storage.studies import study_storage
from harness.training.crossval import CrossValidation
from harness.vetting.queue import Queue

DEFAULT_TRIALS = 30


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes:
        study: Optuna's own, with every trial.
        winner: The best trial's candidate, as it was vetted.
        file: Where that was written. None for a recipe whose code lives only in a notebook.
        candidate: Its recipe.
        trials: How many the session has had in all.
    """

    study: optuna.Study
    winner: Attempt
    file: Path | None
    candidate: Candidate
    trials: int

    def _repr_html_(self) -> str:
        return (
            f"<p>The best of {self.trials} trials: {escape(str(self.study.best_params))}</p>{self.winner._repr_html_()}"
        )


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _open_study(session: Session, history: History, name: str, series: str) -> optuna.Study:
    """The latest session of this series goes on, unless it has ended and something else has changed the stack."""
    storage = study_storage(session.root, session.config)
    prefix = f"{name}-{series}-v"
    versions = [int(found[len(prefix) :]) for found in optuna.get_all_study_names(storage) if found.startswith(prefix)]
    version = history.stack.version
    if versions and max(versions) <= version:
        winners = optuna.load_study(study_name=f"{prefix}{max(versions)}", storage=storage).user_attrs.get("winners")
        since = [stack for stack in history.stacks if stack.version > max(versions)]
        if not winners or all(stack.joined and stack.joined.key in winners for stack in since):
            version = max(versions)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=4)
    study = optuna.create_study(
        storage=storage, study_name=f"{prefix}{version}", direction="maximize", pruner=pruner, load_if_exists=True
    )
    study.set_user_attr("stack_version", version)
    return study


def tune(
    session: Session, what: Any, trials: int | None, budget: float | None, objective: str, started: float
) -> Tuning:
    """`trials` is the session's total, so the same command again goes on, or finds its work done."""
    named = loading.load(session.root, what)
    base = named.recipe
    if not isinstance(base, Candidate) or not base.space:
        raise UserError(
            f"{named.name} has no search space. Give it one, as in "
            f'space={{"model__num_leaves": IntDistribution(4, 64)}}.'
        )
    if objective not in ("stack", "own") or (trials is not None and trials < 1) or (budget is not None and budget <= 0):
        raise UserError("The objective is 'stack' or 'own', and --trials and --budget must be above 0.")
    space, own = Space(base.space), objective == "own"
    wanted = trials or (None if budget else DEFAULT_TRIALS)
    training_of = _with_inputs(session, named.name, base, space)
    series = hash_of(session.config.experiment, training_of(base).key, repr(space.distributions), objective)[:8]
    session.tables.open_record()
    history = session.ledger.history()
    session.freshness.warn_of_stale_members(history)
    with _quiet():
        study = _open_study(session, history, named.name, series)
        stack = session.stacks.load(history.version(study.user_attrs["stack_version"]), history)
        parent = session.ledger.start(f"tune {named.name}", "session")
        deadline = math.inf if budget is None else started + budget
        Trials(session, study, base, space, training_of, stack, own, parent).run(named.name, wanted, deadline)
        return _conclude(session, study, named, space, training_of, parent)


def _with_inputs(session: Session, name: str, base: Candidate, space: Space) -> Callable[[Candidate], CrossValidation]:
    """Finds, once, every candidate that a trial could be built on, and gives what cross-validates a trial's recipe."""
    variants = [base.with_params({path: choice}) for path in ("inputs", "offset") for choice in space.choices(path)]
    with Queue(session) as queue:
        needs = dict.fromkeys(need for candidate in (base, *variants) for need in candidate.needs)
        nodes: dict[str, Node] = {need: queue.found(need, inside=(name,)) for need in needs}

    def training_of(candidate: Candidate) -> CrossValidation:
        return session.workshop.cross_validation(candidate, [nodes[need] for need in candidate.needs])

    return training_of


def _conclude(
    session: Session,
    study: optuna.Study,
    named: Named,
    space: Space,
    training_of: Callable[[Candidate], CrossValidation],
    parent: str,
) -> Tuning:
    assert isinstance(named.recipe, Candidate)
    count = census(study)[0]
    if not study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        errors = [trial.user_attrs["error"] for trial in study.trials if "error" in trial.user_attrs]
        if errors:
            raise CandidateFailed(f"Every trial failed, the last with: {errors[-1]}")
        raise UserError("No trial finished in time. Raise --budget; finished fits are kept.")
    settings = space.settings(study.best_params)
    best = replace(named.recipe.with_params(settings), name=None)
    source = tuned_source(named, best, settings, f"{named.name}, tuned: the best of {count} trials.")
    file = write_candidate(session.root, f"{named.name}_tuned", source) if source else None
    winner = replace(loading.load(session.root, file or best, None if file else f"{named.name}_tuned"), tries=count)
    assert isinstance(winner.recipe, Candidate)
    study.set_user_attr("winners", sorted({*study.user_attrs.get("winners", ()), training_of(winner.recipe).key}))
    params = {"study": study.study_name, "stack_version": study.user_attrs["stack_version"]} | study.best_params
    session.ledger.finish(parent, params, {"objective": study.best_value, "trials": count})
    with Queue(session) as queue:
        attempt, error = list(queue.run([winner]))[-1]
    if error:
        raise error
    return Tuning(study, attempt, file, best, count)
