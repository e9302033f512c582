"""What the ledger needs of a place where MLflow keeps runs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError

OURS = "mlflow.harness."  # the UI hides tags under `mlflow.`, which keeps our bookkeeping out of sight
FORMAT_TAG, NAME_TAG = f"{OURS}format", f"{OURS}name"  # of an experiment
NEXT = "next_stack"
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}


@dataclass
class Entry:
    """As much of a run as the history needs."""

    run_id: str
    status: str
    deleted: bool
    started: int
    tags: dict[str, str]  # ours, without their prefix
    next_stack: str | None


@dataclass(frozen=True)
class Experiment:
    experiment_id: str
    name: str  # which the UI can change
    our_name: str | None  # as `harness.toml` has it; format 1 didn't store that


def import_mlflow() -> Any:
    os.environ.update(NO_TELEMETRY)
    import mlflow

    return mlflow


class Store:
    address: str
    page: str  # where the UI is

    def __init__(self) -> None:
        self._client: Any = None
        self._opening = threading.Lock()

    def _open(self) -> Any:
        raise NotImplementedError

    @contextmanager
    def client(self) -> Iterator[Any]:
        """An MLflow client, which leaves the user's own tracking state alone."""
        try:
            with self._opening:
                self._client = self._client or self._open()
            yield self._client
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in ("mlflow", "requests", "sqlalchemy", "sqlite3"):
                raise
            raise HarnessError(
                f"MLflow at {self.address} failed: {str(error).strip().splitlines()[0][:300]}\n"
                "Finished fits are kept, so run the same command again once that is put right."
            ) from error

    def require_safe_writes(self) -> None:
        """Refuses a store in which two writers of one parameter could both succeed."""

    def experiments(self) -> list[Experiment]:
        """Those that we made, deleted ones included."""
        raise NotImplementedError

    def entries(self, experiment_id: str) -> list[Entry]:
        """Every run that we made, deleted ones included. Finished trials may be left out."""
        raise NotImplementedError

    def artifact_location(self) -> str | None:
        return None

    def put(self, run_id: str, name: str, content: bytes) -> None:
        raise NotImplementedError

    def fetch(self, run_id: str, name: str) -> Path | None:
        raise NotImplementedError

    def forget(self, run_id: str, name: str) -> None:
        """Drops this machine's copy of an artifact, where it is only a copy."""
