"""One command's candidates: trained side by side, and judged in the order given."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Self

from harness.core.errors import CandidateFailed, HarnessError, NotApplicable, UserError
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.importing import imports, witnesses
from harness.prediction.node import Applicant, Node
from harness.recipes import loading
from harness.recipes.loading import Named
from harness.session import Session
from harness.vetting import verdicts
from harness.vetting.applicants import applicant_for
from harness.vetting.trainer import Trainer

Ended = tuple[Attempt, HarnessError | None]  # an attempt, with the error that ended it
Wanted = Named | imports.Files


@dataclass
class _Turn:
    """One thing that was asked for. A recipe that needs no other starts to train before its turn."""

    wanted: Wanted
    applicant: Applicant | None = None
    future: Future[Predictions] | None = None
    mistake: UserError | None = None


class Queue:
    """`dry_run` and `trust` hold for what is asked for. With `passes_over`, what doesn't apply is no error."""

    def __init__(self, session: Session, dry_run: bool = False, trust: bool = False, passes_over: bool = False) -> None:
        self._session, self._trainer = session, Trainer(session)
        self._dry_run, self._trust, self._passes_over = dry_run, trust, passes_over
        self._witnesses = witnesses.Witnesses(session)
        self._needed: list[Attempt] = []  # vetted for another's sake, and not yet reported

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._trainer.close()

    def run(self, wanted: Sequence[Wanted]) -> Iterator[Ended]:
        """Each attempt as it ends. An error ends only its own."""
        turns = [self._prepared(one) for one in wanted]
        history = self._session.ledger.history()
        for turn in turns:
            if turn.applicant and turn.applicant.training:
                turn.future = self._trainer.start(turn.applicant)
        if not all(turn.applicant and history.judged(turn.applicant.attempt.key) for turn in turns):
            self._trainer.preload_record()
        known = {attempt.candidate: attempt.key for attempt in history.attempts.values()}
        keys = [turn.applicant.attempt.key if turn.applicant else known.get(turn.wanted.name, "") for turn in turns]
        for place in range(len(wanted)):
            turn = turns.pop(0)  # its predictions needn't outlive its verdict
            for ended in self._take(turn, wanted[place + 1 :], keys[place + 1 :]):
                while self._needed:
                    yield self._needed.pop(0), None
                yield ended

    def _prepared(self, wanted: Wanted) -> _Turn:
        """A mistake that shows this early stops the command before it has changed anything."""
        if not isinstance(wanted, Named) or wanted.recipe.needs:
            return _Turn(wanted)
        try:
            return _Turn(wanted, applicant_for(wanted, (), self._session.workshop))
        except UserError as error:
            if not self._passes_over:
                raise type(error)(f"{wanted.name}: {error}") from error
            return _Turn(wanted, mistake=error)

    def _take(self, turn: _Turn, later: Sequence[Wanted], later_keys: Sequence[str]) -> Iterator[Ended]:
        applicant = None
        try:
            applicants = self._applicants(turn, later)
            for place, applicant in enumerate(applicants):
                applicant.attempt = replace(applicant.attempt, dry_run=self._dry_run, trusted=self._trust)
                following = {*later_keys, *(other.attempt.key for other in applicants[place + 1 :])}
                yield self._concluded(applicant, turn.future, following), None
        except (UserError, CandidateFailed) as error:
            if applicant and (isinstance(error, CandidateFailed) or applicant.attempt.run_id):
                yield verdicts.fail(self._session, applicant, error), error
            elif self._passes_over and isinstance(error, NotApplicable):
                yield Attempt(turn.wanted.name, error=str(error)), None
            else:
                yield Attempt(turn.wanted.name, error=str(error)), error

    def _applicants(self, turn: _Turn, later: Sequence[Wanted]) -> list[Applicant]:
        if turn.mistake:
            raise turn.mistake
        if turn.applicant:
            return [turn.applicant]
        if isinstance(turn.wanted, Named):
            return [self._built_on_others(turn.wanted)]
        applicants = imports.applicants(self._session.tables, turn.wanted)
        if not self._trust:
            self._witnesses.cross_check(applicants, [one for one in later if isinstance(one, imports.Files)])
        return applicants

    def _built_on_others(self, named: Named) -> Applicant:
        """With a note wherever a name could have meant another version than the one that is used."""
        inputs = self.inputs_of(named)
        applicant = applicant_for(named, inputs, self._session.workshop)
        history, notes = self._session.ledger.history(), list(applicant.attempt.notes)
        for name, node in zip(named.recipe.needs, inputs):
            if node.name != name:
                notes.append(f"{name} stands for {node.name}, which is its file as it is now.")
            elif newer := history.newer_than(node.attempt):
                notes.append(f"It is built on {name}, not on the newer {newer.candidate}.")
        applicant.attempt = replace(applicant.attempt, notes=notes)
        return applicant

    def _concluded(self, applicant: Applicant, future: Future[Predictions] | None, later: Collection[str]) -> Attempt:
        history = self._session.ledger.history()
        if earlier := history.judged(applicant.attempt.key):
            self._trainer.mend(earlier, applicant, future)
        if stands := verdicts.standing(history, applicant.attempt, self._session.config.margin, later):
            return stands
        self._trainer.finish(applicant, future)
        return verdicts.conclude(self._session, applicant)

    def inputs_of(self, named: Named, inside: tuple[str, ...] = ()) -> list[Node]:
        """A node for each of a recipe's needs. `inside` names the candidates that are waiting for it."""
        return [self.found(name, (*inside, named.name)) for name in named.recipe.needs]

    def found(self, name: str, inside: tuple[str, ...]) -> Node:
        """A candidate as its file is now or, without one, as it was vetted. A file that never was gets a dry run."""
        session = self._session
        if name not in loading.candidate_files(session.root):
            history = session.ledger.history()
            attempt = history.named(name, also=loading.candidate_files(session.root))
            session.freshness.require_fresh(attempt, history)
        elif name in inside:
            raise UserError(f"{inside[-1]} is made of itself, through {name}.")
        else:
            attempt = self._vetted(loading.load(session.root, name), inside)
        if attempt.held_back:
            raise UserError(f"{inside[-1]} rests on {name}, which is held back. Settle that one first.")
        return session.workshop.node(attempt, session.ledger.history())

    def _vetted(self, named: Named, inside: tuple[str, ...]) -> Attempt:
        applicant = applicant_for(named, self.inputs_of(named, inside), self._session.workshop)
        if earlier := self._session.ledger.history().judged(applicant.attempt.key):
            self._trainer.mend(earlier, applicant)
            return earlier
        applicant.attempt = replace(applicant.attempt, dry_run=True)
        try:
            self._trainer.finish(applicant)
        except CandidateFailed as error:
            self._needed.append(replace(verdicts.fail(self._session, applicant, error), needed=True))
            raise CandidateFailed(f"It needs {named.name}, which failed: {error}", error.trace) from error
        attempt = verdicts.conclude(self._session, applicant)
        self._needed.append(replace(attempt, needed=True))
        return attempt
