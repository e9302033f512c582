"""Running a study's trials against one pinned stack, beside whatever other processes run."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState
from tqdm import tqdm

from harness.core.errors import CandidateFailed, UserError
from harness.core.processes import is_dead, is_here, this_process
from harness.recipes.candidate import Candidate
from harness.search.racing import EARLY_FOLDS, EarlyLook
from harness.selection.judge import own_folds
from harness.selection.problem import OofColumn
from harness.selection.stack import Stack
from harness.session import Session
from harness.training.crossval import CrossValidation
from harness.training.jobs import seed_of

_ALREADY_CLOSED = (ValueError, optuna.exceptions.UpdateFinishedTrialError)  # by another process
POLL_SECONDS = 0.3
BEAT_SECONDS = 4.0  # a running trial shows a sign of life this often
SILENT_SECONDS = 25.0  # one on another machine that shows none for this long is taken for dead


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

    def choices(self, path: str) -> list[Any]:
        """The values that a setting can take, where it has a list of them."""
        if path in self._objects:
            return list(self._objects[path].values())
        return list(getattr(self.distributions.get(path), "choices", ()))

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Floats are cut to three digits, so that the winner's file reads well and trains the same."""
        settings: dict[str, Any] = {
            path: float(f"{value:.3g}") if isinstance(value, float) else value for path, value in params.items()
        }
        return {
            path: self._objects[path][settings[path]] if path in self._objects else settings[path]
            for path in self.distributions
        }


def census(study: optuna.Study) -> tuple[int, int]:
    """Trials that count, and trials running now. Those of dead processes are closed, and don't count."""
    finished = running = 0
    for trial in study.get_trials(deepcopy=False):
        if trial.state != TrialState.RUNNING:
            finished += trial.state != TrialState.FAIL or "error" in trial.user_attrs
        elif _is_abandoned(trial):
            with suppress(*_ALREADY_CLOSED):
                study.tell(trial.number, state=TrialState.FAIL)
        else:
            running += "owner" in trial.user_attrs
    return finished, running


def _is_abandoned(trial: optuna.trial.FrozenTrial) -> bool:
    """A process on this machine can be looked up. Any other, as in a container since restarted, must show life."""
    owner = trial.user_attrs.get("owner")
    started = trial.datetime_start.timestamp() if trial.datetime_start else 0.0
    silence = time.time() - trial.user_attrs.get("alive", started)
    if owner is None:  # it died between asking for the trial and claiming it
        return silence > 3
    return is_dead(owner) if is_here(owner) else silence > SILENT_SECONDS


def _show_life(trial: optuna.Trial) -> None:
    if time.time() - trial.user_attrs.get("alive", 0.0) > BEAT_SECONDS:
        with suppress(*_ALREADY_CLOSED):
            trial.set_user_attr("alive", time.time())


@dataclass(frozen=True)
class Trials:
    session: Session
    study: optuna.Study
    base: Candidate
    space: Space
    training_of: Callable[[Candidate], CrossValidation]
    stack: Stack
    own: bool  # the objective is the candidate's own score
    parent: str  # the session's MLflow run

    def run(self, name: str, wanted: int | None, deadline: float) -> None:
        """Until the study has `wanted` trials, wherever they ran: another process's last one may be the best."""
        executor = self.session.workshop.executor
        mine: dict[Future[None], optuna.Trial] = {}
        with (
            ThreadPoolExecutor(executor.trials_at_once) as threads,
            tqdm(total=wanted, desc=f"tune {name}", unit="trial", leave=False, disable=None) as bar,
        ):
            try:
                while (left := deadline - time.time()) > 0:
                    finished, running = census(self.study)
                    bar.update(finished - bar.n)
                    enough = wanted and finished + running >= wanted
                    if not enough and len(mine) < executor.trials_at_once:
                        trial = self._ask(finished, running)
                        mine[threads.submit(self._run, trial)] = trial
                    elif mine:
                        for future in wait(mine, min(left, POLL_SECONDS), FIRST_COMPLETED).done:
                            del mine[future]
                            future.result()
                        for trial in mine.values():
                            _show_life(trial)
                    elif running:
                        time.sleep(POLL_SECONDS)
                    else:
                        break
            finally:
                executor.interrupt()
                wait(mine)
                executor.resume()

    def _ask(self, finished: int, running: int) -> optuna.Trial:
        # Seeded by position, so a resumed session tries what an undisturbed one would have.
        seed = seed_of(self.session.config.seed, finished + running, running and this_process())
        self.study.sampler = optuna.samplers.TPESampler(n_startup_trials=8, seed=seed)
        trial = self.study.ask(self.space.distributions)
        _show_life(trial)
        trial.set_user_attr("owner", this_process())
        return trial

    def _run(self, trial: optuna.Trial) -> None:
        ledger, started, run_id = self.session.ledger, time.time(), None
        metrics: dict[str, Any] = {}
        state, tags = TrialState.FAIL, {"verdict": "stopped"}
        try:
            run_id = ledger.start(f"trial {trial.number}", "trial", parent=self.parent)
            candidate = self.base.with_params(self.space.settings(trial.params))
            metrics = self._measure(trial, self.training_of(candidate))
            state = TrialState.COMPLETE if "objective" in metrics else TrialState.PRUNED
            tags = candidate.tags | {"verdict": state.name.lower()}
        except optuna.exceptions.UpdateFinishedTrialError:
            pass  # another process took it for dead, as after a suspend, and has tried something in its place
        except CandidateFailed as error:
            trial.set_user_attr("error", str(error))
            tags = {"verdict": "failed", "error": str(error)}
        finally:
            with suppress(*_ALREADY_CLOSED):
                self.study.tell(trial, metrics.get("objective"), state)
            if run_id:
                status = {"stopped": "KILLED", "failed": "FAILED"}.get(tags["verdict"], "FINISHED")
                ledger.finish(
                    run_id, trial.params, metrics | {"seconds": round(time.time() - started, 2)}, tags, status
                )

    def _measure(self, trial: optuna.Trial, training: CrossValidation) -> dict[str, Any]:
        """The trial's metrics; `objective` is left out where it was pruned."""
        problem = self.session.stacks.problem
        if len(self.session.tables.data.folds) > len(EARLY_FOLDS):
            look = EarlyLook(self.stack, training)
            early = look.own_score if self.own else look.novelty
            trial.report(early, len(EARLY_FOLDS))
            if trial.should_prune():
                return {"early_value": early}
        column = OofColumn(problem, "trial", training.predictions())
        score = float(own_folds(column)[0][problem.scored].mean())
        gain, error = self.stack.with_member(column).score.gain_over(self.stack.score, problem.metric)
        objective = problem.metric.sign * score if self.own else gain
        return {"objective": objective, "score": score, "gain": gain, "gain_se": error}
