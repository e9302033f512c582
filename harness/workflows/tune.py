"""`tune`: an Optuna session on what a candidate adds to the stack."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from threading import Timer
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState
from tqdm import tqdm

from harness.candidate import Candidate
from harness.core.errors import CandidateFailed, UserError
from harness.core.files import hash_of
from harness.core.predictions import Predictions
from harness.core.records import Attempt
from harness.selection.ensemble import Ensemble
from harness.selection.judge import novelty, own_folds
from harness.selection.problem import Column
from harness.storage.history import History
from harness.storage.ledger import is_dead, this_process
from harness.storage.studies import study_storage
from harness.training.crossval import CrossValidation
from harness.training.jobs import seed_of
from harness.workflows import candidates, vet
from harness.workflows.candidates import Named
from harness.workflows.session import Session
from harness.workflows.source import tuned_source, write_candidate

DEFAULT_TRIALS = 30
EARLY_FOLDS = 2


@dataclass(frozen=True)
class Tuning:
    study: optuna.Study
    winner: Attempt
    file: Path | None  # None for a recipe whose code lives only in a notebook
    candidate: Candidate
    trials: int

    def _repr_html_(self) -> str:
        return (
            f"<p>The best of {self.trials} trials: {escape(str(self.study.best_params))}</p>{self.winner._repr_html_()}"
        )


class Space:
    """A candidate's space in Optuna's terms. Choices that are objects go by their text."""

    def __init__(self, space: Mapping[str, Any]) -> None:
        self.distributions: dict[str, BaseDistribution] = {}
        self._objects: dict[str, dict[str, Any]] = {}
        for path, values in space.items():
            if isinstance(values, list | tuple) and values:
                texts = [getattr(value, "__name__", None) or repr(value) for value in values]
                texts = [text if texts.count(text) == 1 else f"{text} #{place}" for place, text in enumerate(texts)]
                self._objects[path] = dict(zip(texts, values))
                values = CategoricalDistribution(texts)
            if not isinstance(values, BaseDistribution):
                raise UserError(
                    f"In the space, {path!r} must be an Optuna distribution or a list of choices, not {values!r}."
                )
            self.distributions[path] = values

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Floats are cut to three digits, so that the winner's file reads well and trains the same."""
        settings: dict[str, Any] = {
            path: float(f"{value:.3g}") if isinstance(value, float) else value for path, value in params.items()
        }
        return {
            path: self._objects[path][settings[path]] if path in self._objects else settings[path]
            for path in self.distributions
        }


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


def _census(study: optuna.Study) -> tuple[int, int]:
    """Trials that count, and trials running now. Those of dead processes are closed, and don't count."""
    finished = running = 0
    for trial in study.get_trials(deepcopy=False):
        owner = trial.user_attrs.get("owner")
        if trial.state != TrialState.RUNNING:
            finished += trial.state != TrialState.FAIL or "error" in trial.user_attrs
        elif is_dead(owner) if owner else trial.datetime_start and time.time() - trial.datetime_start.timestamp() > 3:
            with suppress(ValueError, optuna.exceptions.UpdateFinishedTrialError):  # someone else closed it
                study.tell(trial.number, state=TrialState.FAIL)
        else:
            running += bool(owner)
    return finished, running


def _early_value(stack: Ensemble, training: CrossValidation, own: bool) -> float:
    """After the first folds: the score test of what it adds there, or its own score there."""
    folds, problem = list(range(EARLY_FOLDS)), stack.problem
    oof = training.predictions(folds).oof
    column = Column(problem, "trial", Predictions(np.where(np.isnan(oof), np.nanmean(oof, axis=0), oof)))
    if own:
        return problem.metric.sign * problem.score_rates(column.rates, folds).mean
    early = Ensemble(problem.within(folds), stack.members, penalty=stack.penalty)
    return novelty(early, early.with_member(column))


def _run_trial(
    session: Session, trial: optuna.Trial, candidate: Candidate, stack: Ensemble, own: bool
) -> dict[str, Any]:
    """The trial's metrics; `objective` is left out where it was pruned."""
    training, problem = session.cross_validation(candidate), session.problem
    if len(session.data.folds) > EARLY_FOLDS:
        trial.report(early := _early_value(stack, training, own), EARLY_FOLDS)
        if trial.should_prune():
            return {"early_value": early}
    column = Column(problem, "trial", training.predictions())
    score = float(own_folds(column)[0][problem.scored].mean())
    gain, error = stack.with_member(column).score.gain_over(stack.score, problem.metric)
    return {"objective": problem.metric.sign * score if own else gain, "score": score, "gain": gain, "gain_se": error}


def _trial(
    session: Session, study: optuna.Study, base: Candidate, space: Space, stack: Ensemble, own: bool, parent: str
) -> None:
    trial, started = study.ask(space.distributions), time.time()
    trial.set_user_attr("owner", this_process())
    run_id = session.ledger.start(f"trial {trial.number}", "trial", parent=parent)
    metrics: dict[str, Any] = {}
    state, tags = TrialState.FAIL, {"verdict": "stopped"}
    try:
        candidate = base.with_params(space.settings(trial.params))
        metrics = _run_trial(session, trial, candidate, stack, own)
        state = TrialState.COMPLETE if "objective" in metrics else TrialState.PRUNED
        tags = candidate.labels | {"verdict": state.name.lower()}
    except CandidateFailed as error:
        trial.set_user_attr("error", str(error))
        tags = {"verdict": "failed", "error": str(error)}
    finally:
        study.tell(trial, metrics.get("objective"), state)
        status = {"stopped": "KILLED", "failed": "FAILED"}.get(tags["verdict"], "FINISHED")
        session.ledger.finish(
            run_id, trial.params, metrics | {"seconds": round(time.time() - started, 2)}, tags, status
        )


def tune(
    session: Session, what: Any, trials: int | None, budget: float | None, objective: str, started: float
) -> Tuning:
    """`trials` is the session's total, so the same command again goes on, or finds its work done."""
    named = candidates.load(session.root, what)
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
    series = hash_of(
        session.config.experiment, session.cross_validation(base).key, repr(space.distributions), objective
    )[:8]
    session.open_record()
    history = session.ledger.history()
    with _quiet():
        study = _open_study(session, history, named.name, series)
        stack = session.ensemble(history.version(study.user_attrs["stack_version"]), history)
        parent = session.ledger.start(f"tune {named.name}", "session")
        deadline = None if budget is None else started + budget
        stop = Timer(max((deadline or 0) - time.time(), 0), session.executor.interrupt)
        if deadline:
            stop.start()
        try:
            with (
                tqdm(total=wanted, desc=f"tune {named.name}", unit="trial", leave=False, disable=None) as bar,
                suppress(CancelledError),
            ):
                while deadline is None or time.time() < deadline:
                    finished, running = _census(study)
                    bar.update(finished - bar.n)
                    if wanted and finished + running >= wanted:
                        if not running:
                            break
                        time.sleep(0.3)  # the last trials are in other processes, and one may be the best
                        continue
                    # Seeded by position, so a resumed session tries what an undisturbed one would have.
                    seed = seed_of(session.config.seed, finished + running, running and this_process())
                    study.sampler = optuna.samplers.TPESampler(n_startup_trials=8, seed=seed)
                    _trial(session, study, base, space, stack, own, parent)
        finally:
            stop.cancel()
            session.executor.resume()
        return _conclude(session, study, named, space, parent)


def _conclude(session: Session, study: optuna.Study, named: Named, space: Space, parent: str) -> Tuning:
    assert isinstance(named.recipe, Candidate)
    count = _census(study)[0]
    if not study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        errors = [trial.user_attrs["error"] for trial in study.trials if "error" in trial.user_attrs]
        raise (
            CandidateFailed(f"Every trial failed, the last with: {errors[-1]}")
            if errors
            else UserError("No trial finished in time. Raise --budget; finished fits are kept.")
        )
    settings = space.settings(study.best_params)
    best = replace(named.recipe.with_params(settings), name=None)
    source = tuned_source(named, best, settings, f"{named.name}, tuned: the best of {count} trials.")
    file = write_candidate(session.root, f"{named.name}_tuned", source) if source else None
    winner = replace(candidates.load(session.root, file or best, None if file else f"{named.name}_tuned"), tries=count)
    assert isinstance(winner.recipe, Candidate)
    study.set_user_attr(
        "winners", sorted({*study.user_attrs.get("winners", ()), session.cross_validation(winner.recipe).key})
    )
    params = {"study": study.study_name, "stack_version": study.user_attrs["stack_version"]} | study.best_params
    session.ledger.finish(parent, params, {"objective": study.best_value, "trials": count})
    ((attempt, error),) = vet.vet(session, [winner], vet.Options())
    if error:
        raise error
    return Tuning(study, attempt, file, best, count)
