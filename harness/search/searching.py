"""Racing and vetting what the proposer chooses, until a deadline."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import replace

from harness.core.errors import CandidateFailed, UserError
from harness.core.metrics import BuiltIn
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.prediction.node import Applicant
from harness.search.proposing import Proposal, Proposer
from harness.search.racing import EARLY_FOLDS, EarlyLook, GivenUp
from harness.selection.scoring import RESAMPLES
from harness.selection.stack import Stack
from harness.session import Session
from harness.training.crossval import CrossValidation
from harness.vetting import verdicts
from harness.vetting.trainer import Trainer

STOPGAP = 1.0  # core-seconds that may be spent blind, to keep the workers busy while the table is surveyed
WORTH_A_RACE = 2.0  # core-seconds; a cheaper candidate is simply finished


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
        session.workshop.executor.is_caller_busy = True
        self.running: dict[Future[Predictions], Proposal] = {}
        self.stack: Stack | None = None  # the latest, for races on other threads

    def time_left(self) -> float:
        session, attempts = self.session, self.proposer.attempts
        # With time folds, members are refitted on all rows when they join.
        refits = sum(one.core_seconds for one in attempts) / 6 if session.tables.data.folds.by_time else 0
        closing = _closing_seconds(session, len(attempts) + 1) + refits / session.workshop.executor.cores
        return self.deadline - time.time() - closing

    def capacity(self) -> float:
        """The core-seconds that are left."""
        return self.time_left() * self.session.workshop.executor.cores

    def _owed(self, applicant: Applicant, cost: float) -> float:
        """The core-seconds that it still needs: by its own pace, once a fit has shown that."""
        left = applicant.training.core_seconds_left if applicant.training else None
        return cost if left is None else left

    def _drop_hopeless(self) -> None:
        """Ends those that can't finish after the ones ahead of them, which get the workers first."""
        capacity = self.capacity()
        for future, (applicant, cost) in list(self.running.items()):
            still_to_do = self._owed(applicant, cost) * 2 / 3  # its running fits are partly done
            if still_to_do <= capacity or future.done():
                capacity -= still_to_do
            elif self.proposer.attempts and applicant.training:
                future.cancel()  # if it is still waiting for a thread
                applicant.training.abandon()
                del self.running[future]

    def plan(self) -> None:
        """Keeps the workers' queue full with what can finish."""
        self._drop_hopeless()
        while len(self.running) <= self.trainer.width:
            free = self.capacity() - sum(self._owed(*pair) for pair in self.running.values())
            if not self.proposer.has_surveyed and len(self.running) >= self.trainer.width - 1:
                if len(self.running) == self.trainer.width or "text" in self.proposer.traits:  # text is never cheap
                    return
                free = min(free, STOPGAP)
            is_first = not (self.running or self.proposer.has_begun)
            proposal = self.proposer.next(free, is_first)
            if proposal is None:
                return
            applicant, cost = proposal
            is_raced = cost > WORTH_A_RACE and len(self.session.tables.data.folds) > len(EARLY_FOLDS) + 1
            self.running[self.trainer.start(applicant, trial=self._race if is_raced else None)] = proposal

    def _race(self, training: CrossValidation) -> None:
        if self.stack and self.stack.members:
            training.predictions(EARLY_FOLDS)  # first, since the stack may grow meanwhile
            EarlyLook(self.stack, training).require_promise()

    def _follow_the_stack(self) -> None:
        history = self.session.ledger.history()
        self.stack = self.session.stacks.load(history.stack, history)
        if self.stack.members and not self.proposer.has_surveyed:
            self.proposer.survey(self.stack.problem.in_row_order(self.stack.eta), self.capacity())

    def conclude(self, future: Future[Predictions]) -> None:
        applicant, _ = self.running.pop(future)
        if not future.exception() and applicant.training:
            self.proposer.note_time(applicant.attempt.candidate, applicant.training.core_seconds)
            if not self.proposer.has_surveyed:
                self.proposer.survey(future.result().oof, self.capacity())
        if len(self.running) < self.trainer.width:
            self.plan()  # before judging, so that the workers never wait
        try:
            applicant.predictions = future.result()
            attempt = verdicts.conclude(self.session, applicant)
        except GivenUp as reason:
            attempt = verdicts.give_up(self.session, applicant, str(reason))
        except CandidateFailed as error:
            attempt = verdicts.fail(self.session, applicant, error)
        except UserError as error:
            attempt = replace(applicant.attempt, error=str(error))
        self.proposer.attempts.append(attempt)
        self.report(attempt)
        self._follow_the_stack()

    def run(self, interrupts: list[int]) -> None:
        try:
            if self.session.ledger.history().stack.members:
                self._follow_the_stack()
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
