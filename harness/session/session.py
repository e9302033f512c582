"""Wires up the pieces that one command works with."""

from pathlib import Path
from typing import Any, Self

from harness.config import read_config
from harness.core.cache import Cache
from harness.session.freshness import Freshness
from harness.session.stacks import Stacks
from harness.session.tables import Tables
from harness.session.workshop import Workshop
from harness.storage.artifacts import Artifacts
from harness.storage.ledger import Ledger


class Session:
    """Each piece loads what it needs on first use. Leaving the `with` block ends unfinished jobs and runs."""

    def __init__(self, root: Path, scheduler: Any = None, time_limit: float | None = None) -> None:
        self.root, self.config = root, read_config(root)
        self.cache = Cache(root)
        self.ledger = Ledger(root, self.config)
        self.artifacts = Artifacts(self.ledger, self.config)
        self.tables = Tables(root, self.config, self.ledger, self.artifacts, self.cache)
        self.workshop = Workshop(self.tables, self.ledger, self.artifacts, self.cache, scheduler, time_limit)
        self.freshness = Freshness(self.tables, self.workshop)
        self.stacks = Stacks(self.tables, self.ledger, self.artifacts, self.freshness)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.workshop.close()
        self.ledger.close()
