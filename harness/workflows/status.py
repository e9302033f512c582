"""`status`: the stack and every verdict. While nothing has changed, it loads no table and no large library."""

from dataclasses import replace
from pathlib import Path

from harness.config import read_config
from harness.core.results import Status
from harness.storage.changes import KnownChanges
from harness.storage.ledger import Ledger


def status(root: Path, adjusted: bool) -> Status:
    config = read_config(root)
    history, known = Ledger(root, config).history(), KnownChanges(root, config).by_run_id
    if not adjusted and all(known.get(member.run_id) == [] for member in history.stack.members):
        return history.status(config.metric, stale={})
    from harness.session import Session
    from harness.vetting.pool import assessed

    with Session(root) as session:
        found = session.stacks.status()
        return replace(found, stack=assessed(session, session.ledger.history())) if adjusted else found
