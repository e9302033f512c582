"""Training a stack's recipes again on the table as it is now, with no new selection."""

from dataclasses import replace

from harness.core.errors import CandidateFailed, UserError, examples
from harness.core.results import Attempt
from harness.prediction.node import Applicant, Node, with_inputs_from
from harness.selection.judge import Terms, judge
from harness.selection.stack import Stack
from harness.session import Session
from harness.storage.history import History
from harness.vetting import verdicts
from harness.vetting.applicants import SOURCE, describe
from harness.vetting.trainer import Trainer


class Renewal:
    """Makes a successor of each node under a stack version. One whose key is unchanged is its own.

    A node that can't do without a column that is gone has none, and neither has what is built on it.
    """

    def __init__(self, session: Session, history: History) -> None:
        self._session, self._history = session, history
        self._trainer = Trainer(session)
        self.successors: dict[str, Node] = {}  # by the run id of the node that they follow
        self.made: list[Attempt] = []
        self.notes: list[str] = []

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

    def _renew(self, level: list[Node]) -> None:
        started = []
        for node in level:
            try:
                if applicant := self._applicant(node):
                    started.append((node, applicant, self._trainer.start(applicant) if applicant.training else None))
            except (UserError, CandidateFailed) as error:
                self._give_up(node, error)
        self._trainer.preload_record()
        for node, applicant, future in started:
            try:
                known = self._history.judged(applicant.attempt.key) or self._made_with(applicant.attempt.key)
                if known:
                    self._trainer.mend(known, applicant, future)
                else:
                    self._trainer.finish(applicant, future)
                    known = self._recorded(node, applicant)
                self.successors[node.run_id] = self._session.workshop.node(known, self._session.ledger.history())
            except (UserError, CandidateFailed) as error:
                self._give_up(node, error)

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
        if source := self._session.ledger.store.fetch(node.run_id, SOURCE):
            applicant.files[SOURCE] = source.read_text("utf-8")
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
        self.notes.append(f"{node.name} is left out: it can't be trained without {examples(gone)}. {error}")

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
            trusted=node.attempt.trusted,
            renews=node.run_id,
            stack_version=self._history.stack.version,
        )
        session.ledger.record(attempt, applicant.params)
        self.made.append(attempt)
        return attempt


def _run_ids(nodes: list[Node]) -> set[str]:
    return {node.run_id for node in nodes}
