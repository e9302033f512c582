"""`search`: proposes and vets candidates, then curates, all within a budget."""

from collections.abc import Callable
from dataclasses import replace

from harness.core.errors import UserError
from harness.core.results import Attempt, Status
from harness.search import searching
from harness.session import Session
from harness.vetting.pool import pool_of
from harness.workflows.curate import curate


def search(
    session: Session, budget: float, started: float, max_members: int | None, report: Callable[[Attempt], None]
) -> Status:
    if budget <= 0:
        raise UserError(f"--budget is in seconds and must be above 0, not {budget:g}.")
    session.freshness.warn_of_stale_members(session.ledger.history())
    was_stopped = searching.search(session, started + budget, report)
    notes = ["Stopped early. Run it again to go on."] if was_stopped else []
    session.ledger.close()
    history = session.ledger.history()
    if not pool_of(session, history).attempts:
        return session.stacks.status([*notes, "No candidate finished within the budget. Finished fits are kept."])
    status = curate(session, max_members, history.stack.non_negative)
    return replace(status, notes=[*notes, *status.notes])
