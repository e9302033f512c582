"""`revert`: history is never rewritten, so an earlier version's content becomes the newest version."""

from dataclasses import replace

from harness.core.errors import UserError, examples
from harness.core.results import Status
from harness.session import Session


def revert(session: Session, number: int) -> Status:
    while True:  # for as long as another process commits first
        history = session.ledger.history()
        earlier = history.version(number)
        if discarded := [member.name for member in earlier.members if history.is_discarded(member.run_id)]:
            raise UserError(
                f"Version {number} holds {examples(discarded)}, which has been discarded. Return to another, or vet "
                f"that again. With --version {number}, it still predicts."
            )
        advisers = [run_id for run_id in earlier.advisers if not history.is_discarded(run_id)]
        content = replace(earlier, joined=None, advisers=advisers)
        if session.stacks.append(content, history.members(earlier), history, f"returned to version {number}"):
            return session.stacks.status()
