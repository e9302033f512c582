"""`curate`: chooses the stack again."""

from harness.core.errors import UserError
from harness.core.results import Status
from harness.session import Session
from harness.vetting import pool


def curate(
    session: Session, max_members: int | None = None, non_negative: bool = False, with_dry_runs: bool = False
) -> Status:
    if max_members is not None and max_members < 1:
        raise UserError(f"--max-members must be at least 1, not {max_members}.")
    notes = None
    while notes is None:  # for as long as another process commits first
        notes = pool.curate(session, max_members, non_negative, with_dry_runs)
    return session.stacks.status(notes)
