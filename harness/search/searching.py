"""Vetting the portfolio, then variations of the prospects that pay, until a deadline."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from harness.core.errors import CandidateFailed, UserError
from harness.core.metrics import BuiltIn
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.prediction.node import Applicant
from harness.recipes.loading import Named
from harness.search import portfolio
from harness.search.portfolio import Prospect
from harness.selection.scoring import RESAMPLES
from harness.session import Session
from harness.training.jobs import seed_of
from harness.vetting import verdicts
from harness.vetting.applicants import applicant_for
from harness.vetting.trainer import Trainer

MOST_DRAWS = 20  # of a variation that hasn't been tried
SAFETY = 4  # until something has been timed here, a cost may be this many times its estimate


class Proposer:
    """Chooses what to train next from the record alone, so a second search goes on where the first stopped."""

    def __init__(self, session: Session) -> None:
        self.session, self.prospects = session, portfolio.prospects(session.tables.data)
        history = session.ledger.history()
        self.attempts = [attempt for attempt in history.latest if not attempt.dry_run]
        discarded = [attempt for attempt in history.attempts.values() if history.is_discarded(attempt.run_id)]
        self.proposed = {attempt.key for attempt in (*self.attempts, *discarded)}
        self.untried = list(self.prospects)
        self.drawn = {prospect.name: len(self._of(prospect)) for prospect in self.prospects}
        self.rng = np.random.default_rng(seed_of(session.config.seed, len(self.attempts)))

    def _of(self, prospect: Prospect) -> list[Attempt]:
        return [one for one in self.attempts if one.candidate.partition("~")[0].partition("-")[0] == prospect.name]

    def _measured(self, prospect: Prospect) -> list[float]:
        return [one.core_seconds for one in self._of(prospect) if one.core_seconds]

    def cost(self, prospect: Prospect) -> float:
        """Core-seconds: as measured for this prospect, or else scaled by how the others have turned out."""
        if own := self._measured(prospect):
            return 1.5 * float(np.mean(own))  # variations learn more slowly
        ratios = [seconds / other.cost for other in self.prospects for seconds in self._measured(other)]
        return prospect.cost * float(np.median(ratios) if ratios else 1.0)

    def _promise(self, prospect: Prospect, weights: dict[str, float]) -> float:
        """What its members weigh in the stack and how near it is to the best, per second and per try so far."""
        judged = [one for one in self._of(prospect) if one.verdict]
        if not judged or not prospect.candidate.space:
            return 0.0
        sign = self.session.tables.scoring_metric.sign
        best = max(sign * one.score for one in self.attempts if one.verdict)
        nearness = max(math.exp((sign * one.score - best) / max(one.score_se, 1e-12)) for one in judged)
        paying = sum(max(weights.get(one.candidate, 0), 0) for one in judged) + 0.3 * nearness + 0.01
        return paying / self.cost(prospect) ** 0.5 / max(self.drawn[prospect.name], 1)

    def next(self, core_seconds: float, first: bool) -> tuple[Applicant, float] | None:
        """A candidate that should finish in time, with its cost: an untried prospect, or else a variation."""
        return self._next_untried(core_seconds, first) or self._next_variation(core_seconds)

    def _next_untried(self, core_seconds: float, first: bool) -> tuple[Applicant, float] | None:
        """The `first` is one that is safely within the time or, failing that, the cheapest."""
        allowed = core_seconds / SAFETY if first else core_seconds
        fitting = [prospect for prospect in self.untried if self.cost(prospect) < allowed]
        if first and not fitting:
            fitting = sorted(self.untried, key=self.cost)
        for prospect in fitting:
            self.untried.remove(prospect)
            if applicant := self._new(Named(prospect.name, prospect.candidate)):
                self.drawn[prospect.name] += 1
                return applicant, self.cost(prospect)
        return None

    def _next_variation(self, core_seconds: float) -> tuple[Applicant, float] | None:
        weights = {member.name: member.weight for member in self.session.ledger.history().stack.members}
        fitting = [prospect for prospect in self.prospects if self.cost(prospect) < core_seconds]
        prospect = max(fitting, key=lambda one: self._promise(one, weights), default=None)
        if prospect is None or self._promise(prospect, weights) <= 0:
            return None
        for _ in range(MOST_DRAWS):
            self.drawn[prospect.name] += 1
            number = self.drawn[prospect.name]
            named = Named(f"{prospect.name}~{number}", portfolio.variation(prospect, number, self.rng))
            if applicant := self._new(named):
                return applicant, self.cost(prospect)
        return None

    def _new(self, named: Named) -> Applicant | None:
        applicant = applicant_for(named, (), self.session.workshop)
        if applicant.attempt.key in self.proposed:
            return None
        self.proposed.add(applicant.attempt.key)
        return applicant


def _closing_seconds(session: Session, vetted: int) -> float:
    """What curating, assessing and storing the members will take."""
    cells = len(session.tables.data.target) * session.tables.data.target.task.outputs * vetted
    return (
        0.6 + 0.012 * vetted + 1.2e-7 * cells * (1 if isinstance(session.tables.scoring_metric, BuiltIn) else RESAMPLES)
    )


@contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    """The first Ctrl-C is only noted: raised, it could land inside a write, or in code that swallows it."""
    noted: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [one for one in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(one) is signal.default_int_handler]

    def note(number: int, frame: object) -> None:
        if noted:
            raise KeyboardInterrupt
        noted.append(number)

    def handle_with(handler: Callable[..., object]) -> None:
        for number in numbers if in_main else ():
            signal.signal(number, handler)

    handle_with(note)
    try:
        yield noted
    finally:
        handle_with(signal.default_int_handler)


class _Search:
    def __init__(self, session: Session, deadline: float, report: Callable[[Attempt], None]) -> None:
        self.session, self.deadline, self.report = session, deadline, report
        self.trainer, self.proposer = Trainer(session), Proposer(session)
        self.running: dict[Future[Predictions], tuple[Applicant, float]] = {}

    def time_left(self) -> float:
        session, attempts = self.session, self.proposer.attempts
        # With time folds, members are refitted on all rows when they join.
        refits = sum(one.core_seconds for one in attempts) / 6 if session.tables.data.folds.by_time else 0
        closing = _closing_seconds(session, len(attempts) + 1) + refits / session.workshop.executor.cores
        return self.deadline - time.time() - closing

    def _owed(self, applicant: Applicant, cost: float) -> float:
        """The core-seconds that it still needs: by its own pace, once a fit has shown that."""
        training = applicant.training
        if not (training and training.core_seconds and training.fits_done):
            return cost
        return training.core_seconds / training.fits_done * (training.fits_wanted - training.fits_done)

    def plan(self) -> None:
        """Gives up what can no longer finish, and keeps the workers' queue full with what can."""
        cores = self.session.workshop.executor.cores
        for future, (applicant, cost) in list(self.running.items()):
            still_to_do = self._owed(applicant, cost) * 2 / 3  # its running fits are partly done
            is_hopeless = still_to_do > self.time_left() * cores
            if is_hopeless and self.proposer.attempts and applicant.training and not future.done():
                future.cancel()  # if it is still waiting for a thread
                applicant.training.abandon()
                del self.running[future]
        while len(self.running) <= self.trainer.width:
            free = self.time_left() * cores - sum(self._owed(*pair) for pair in self.running.values())
            proposal = self.proposer.next(free, first=not self.running and not self.proposer.attempts)
            if proposal is None:
                return
            self.running[self.trainer.start(proposal[0])] = proposal

    def conclude(self, future: Future[Predictions]) -> None:
        applicant, _ = self.running.pop(future)
        self.plan()  # before judging, so that the workers never wait
        try:
            applicant.predictions = future.result()
            attempt = verdicts.conclude(self.session, applicant)
        except CandidateFailed as error:
            attempt = verdicts.fail(self.session, applicant, error)
        except UserError as error:
            attempt = replace(applicant.attempt, error=str(error))
        self.proposer.attempts.append(attempt)
        self.report(attempt)

    def run(self, interrupts: list[int]) -> None:
        try:
            self.plan()
            self.trainer.preload_record()
            while self.running and self.time_left() > 0 and not interrupts:
                for future in wait(self.running, min(self.time_left(), 0.5), FIRST_COMPLETED).done:
                    self.conclude(future)
                self.plan()
        finally:
            self.trainer.close()
            self.session.workshop.executor.interrupt()
            wait([future for future in self.running if not future.cancelled()], 5)
            self.session.workshop.executor.resume()


def search(session: Session, deadline: float, report: Callable[[Attempt], None]) -> bool:
    """Vets candidates until only the time to curate is left. Returns whether Ctrl-C ended it before that."""
    with _noting_interrupts() as interrupts:
        try:
            _Search(session, deadline, report).run(interrupts)
        except KeyboardInterrupt:
            return True
    return bool(interrupts)
