"""One command's view of a workspace."""

from harness.session.session import Session

__all__ = ["Session"]
