"""`write`: a vetted candidate, back in `candidates/`."""

from pathlib import Path

from harness.core.errors import UserError
from harness.recipes.source import write_as_vetted
from harness.session import Session


def write(session: Session, name: str) -> Path:
    attempt = session.ledger.history().named(name)
    source = session.artifacts.source(attempt)
    if source is None:
        raise UserError(f"{name} has no source to write: it was imported.")
    pickled = session.artifacts.node_state(attempt).get("recipe")
    return write_as_vetted(session.root, name, source, pickled)
