"""`refit`: trains the members' recipes again on the table as it is now, and fits their weights."""

from dataclasses import replace

from harness.core.errors import UserError, examples
from harness.core.results import Status
from harness.session import Session
from harness.storage.history import History
from harness.vetting.renewal import Renewal


def refit(session: Session, trust: bool) -> Status:
    notes = None
    while notes is None:  # for as long as another process commits first
        notes = _refit(session, session.ledger.history(), trust)
    return session.stacks.status(notes)


def _refit(session: Session, history: History, trust: bool) -> list[str] | None:
    """The notes on what was done; None if the commit lost a race."""
    if not history.stack.members:
        raise UserError("The stack is empty, so there is nothing to refit. Vet a candidate first.")
    session.tables.data  # noqa: B018  # refuses a table that is missing, or whose rows have changed
    renewal = Renewal(session, history, trust)
    renewal.run()
    successors = [renewal.successors[one.run_id] for one in history.members() if one.run_id in renewal.successors]
    if not successors:
        raise UserError(" ".join([*renewal.notes, "No member would be left, so the stack is as it was."]))
    nodes = list({node.attempt.key: node for node in successors}.values())
    for node in nodes:
        session.workshop.with_fits(node, keep=True)
    members, member_keys = [node.attempt for node in nodes], {node.attempt.key for node in nodes}
    stale = session.freshness.stale(history.advisers(), history)
    advisers = [one for one in history.advisers() if one.candidate not in stale and one.key not in member_keys]
    if (members, advisers) == (history.members(), history.advisers()):
        return ["The members are up to date."]

    curation = history.stack.curation
    if curation:  # the adjusted score repeats it, on the successors
        new_keys = {history.attempts[run_id].key: node.attempt.key for run_id, node in renewal.successors.items()}
        curation = replace(curation, pool=sorted({new_keys.get(key, key) for key in curation.pool}))
    renewed = [*history.stack.renewed, *(attempt.run_id for attempt in renewal.made)]
    stack = session.stacks.of(members, advisers, history.stack.non_negative)
    now = replace(history, attempts=session.ledger.history().attempts)  # with the successors' runs
    if not session.stacks.commit(stack, now, [*advisers, *members], "refitted", curation=curation, renewed=renewed):
        return None
    trained = [f"Trained again: {examples((one.candidate for one in renewal.made), 12)}."] if renewal.made else []
    return [*trained, *renewal.notes]
