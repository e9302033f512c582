"""Training a stack's recipes again on the table as it is now, with no new selection."""

from concurrent.futures import Future
from dataclasses import replace

from harness.core.errors import CandidateFailed, UserError, examples
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.dataset.inspection import find_leaks
from harness.prediction.node import Applicant, Node, with_inputs_from
from harness.selection.judge import Terms, judge
from harness.selection.stack import Stack
from harness.session import Session
from harness.storage.artifacts import SOURCE
from harness.storage.history import History
from harness.vetting import verdicts
from harness.vetting.applicants import describe
from harness.vetting.leaks import suspicion
from harness.vetting.trainer import Trainer


class Renewal:
    """Makes a successor of each node under a stack version. One whose key is unchanged is its own.

    A node that can't do without a column that is gone has none, and neither has what is built on it. Unless
    there is `trust`, a suspected leak in users' code or in a new column ends the whole renewal.
    """

    def __init__(self, session: Session, history: History, trust: bool) -> None:
        self._session, self._history, self._trust = session, history, trust
        self._trainer = Trainer(session)
        self.successors: dict[str, Node] = {}  # by the run id of the node that they follow
        self.made: list[Attempt] = []
        self.notes: list[str] = []
        self._new_columns: dict[str, None] = {}  # in order

    def run(self) -> None:
        """Level by level, so that the nodes of one level train side by side."""
        *waiting, _ = self._session.workshop.stacked(self._history.stack, self._history).walk()
        try:
            while waiting:
                level = [node for node in waiting if not {one.run_id for one in node.inputs} & _run_ids(waiting)]
                self._renew(level)
                waiting = [node for node in waiting if node not in level]
        finally:
            self._trainer.close()
        if self._new_columns:
            self.notes.append(f"New columns are read too: {examples(self._new_columns, 12)}.")

    def _renew(self, level: list[Node]) -> None:
        started = []
        for node in level:
            try:
                if applicant := self._applicant(node):
                    started.append((node, applicant, self._trainer.start(applicant) if applicant.training else None))
            except (UserError, CandidateFailed) as error:
                self._give_up(node, error)
        for node, applicant, _ in started:
            self._look_at_new_columns(node, applicant.make_node())
        self._trainer.preload_record()
        for node, applicant, future in started:
            try:
                attempt = self._successor(node, applicant, future)
            except (UserError, CandidateFailed) as error:
                self._give_up(node, error)
                continue
            successor = self._session.workshop.node(attempt, self._session.ledger.history())
            self._require_no_leak(node, successor)
            self.successors[node.run_id] = successor

    def _successor(self, node: Node, applicant: Applicant, future: Future[Predictions] | None) -> Attempt:
        known = self._history.judged(applicant.attempt.key) or self._made_with(applicant.attempt.key)
        if known is None:
            self._trainer.finish(applicant, future)
            return self._recorded(node, applicant)
        self._trainer.mend(known, applicant, future)
        if known.candidate != node.name:
            self.notes.append(f"{node.name} goes on as {known.candidate}, which is the same on this table.")
        return known

    def _look_at_new_columns(self, node: Node, successor: Node) -> None:
        """`init` has never seen them, so they get its check."""
        new = [name for name in successor.columns if name not in node.columns and name not in self._new_columns]
        self._new_columns |= dict.fromkeys(new)
        data = self._session.tables.data
        leaks = {} if self._trust else find_leaks(data.frame[new], data.target, self._session.config.time)
        if leaks:
            name = next(iter(leaks))
            raise UserError(f"The new column {name!r} mustn't be trained on: {leaks[name]}. Drop it, or add --trust.")

    def _require_no_leak(self, node: Node, successor: Node) -> None:
        """What it reached before counts as honest, since it was let in then."""
        if self._trust or successor.run_id == node.run_id or successor.attempt.trusted:
            return
        if doubt := suspicion(self._session, successor.attempt, successor, self._history, node.attempt.ranking):
            raise UserError(f"The stack is as it was, since {node.name} is held back once refitted: {doubt}")

    def _applicant(self, node: Node) -> Applicant | None:
        if lost := [one.name for one in node.inputs if one.run_id not in self.successors]:
            self.notes.append(f"{node.name} is left out: it is built on {examples(lost)}.")
            return None
        inputs = with_inputs_from(node, self.successors)
        applicant = node.renew(inputs, self._session.workshop)
        if applicant is None:
            self.successors[node.run_id] = node
            return None
        describe(applicant, node.name, type(node), inputs, node.attempt.tries)
        if source := self._session.artifacts.source(node.attempt):
            applicant.files[SOURCE] = source
        return applicant

    def _made_with(self, key: str) -> Attempt | None:
        """Two recipes that differed only in a dropped column are now one."""
        return next((attempt for attempt in self.made if attempt.key == key), None)

    def _give_up(self, node: Node, error: UserError | CandidateFailed) -> None:
        """Any other failure than for want of a column may pass, so it changes nothing."""
        gone = self._session.tables.absent(node.columns)
        if not gone:
            way_out = f"Mend that, or take it out with `harness discard {node.name}`. The stack is as it was."
            raise type(error)(f"{node.name} can't be trained again: {error} {way_out}") from error
        self.notes.append(
            f"{node.name} is left out: it can't be trained without {examples(gone)}. {error} To mend it, edit the file "
            f"from `harness write {node.name}`, and vet that."
        )

    def _recorded(self, node: Node, applicant: Applicant) -> Attempt:
        """It keeps its place without a verdict's say. Its figures are against a constant."""
        session, is_member = self._session, node.attempt in self._history.members()
        attempt = verdicts.upload(session, applicant)
        column = session.stacks.column(attempt, applicant.predictions)
        verdict = judge(Stack(session.stacks.problem), column, Terms(session.config.margin))[0]
        reason = "it has been refitted." if is_member else "it has been refitted for a member that is built on it."
        attempt = replace(
            attempt,
            verdict=replace(verdict, accepted=is_member or node.attempt.accepted, reason=reason),
            dry_run=node.attempt.dry_run and not is_member,
            trusted=self._trust,
            renews=node.run_id,
            stack_version=self._history.stack.version,
        )
        session.ledger.record(attempt, applicant.params)
        self.made.append(attempt)
        return attempt


def _run_ids(nodes: list[Node]) -> set[str]:
    return {node.run_id for node in nodes}
