"""The two places where MLflow keeps a workspace's runs: its own SQLite file, or a team's server."""

import logging
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, UserError
from harness.core.files import whole_file, write_whole
from harness.storage.cache import Cache

DATABASE = "mlflow.db"
OURS = "mlflow.harness."  # the UI hides tags under `mlflow.`, which keeps our bookkeeping out of sight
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


def import_mlflow() -> Any:
    os.environ.update(NO_TELEMETRY)
    import mlflow

    return mlflow


class Store:
    address: str
    page: str  # where the UI is

    def __init__(self, experiment: str) -> None:
        self.experiment = experiment
        self.experiment_id: str | None = None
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

    def entries(self) -> list[Entry]:
        """Every run that we made, deleted ones included. Finished trials may be left out."""
        raise NotImplementedError

    def artifact_location(self) -> str | None:
        return None

    def put(self, run_id: str, name: str, content: bytes) -> None:
        raise NotImplementedError

    def fetch(self, run_id: str, name: str) -> Path | None:
        raise NotImplementedError

    def has(self, run_id: str, name: str) -> bool:
        return self.fetch(run_id, name) is not None


class LocalStore(Store):
    """Reads go straight to the files, so that `status` and `predict` never pay for importing MLflow."""

    def __init__(self, root: Path, experiment: str) -> None:
        super().__init__(experiment)
        self.root, self.database = root, root / DATABASE
        self.address, self.page = str(self.database), "http://127.0.0.1:5000"
        self._folder = root / "mlruns"

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.database, timeout=120))

    def _open(self) -> Any:
        from filelock import FileLock

        require_usable_path(self.root)
        mlflow = import_mlflow()
        (self.root / ".harness").mkdir(exist_ok=True)
        with FileLock(self.root / ".harness" / "database.lock"):
            if not self.database.exists():
                self._create()
        self.follow_move()
        # MLflow keeps one connection pool per URI. The inode tells a new file at the same path from the old.
        uri = f"sqlite:///{self.database}?timeout=120.{self.database.stat().st_ino}"
        return mlflow.MlflowClient(uri, uri)

    def _create(self) -> None:
        """Built in memory and then renamed: a half-made schema would be broken for good."""
        import sqlalchemy
        from mlflow.store.db.utils import _initialize_tables

        engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.StaticPool)
        silenced = logging.root.manager.disable
        logging.disable(logging.INFO)
        try:
            _initialize_tables(engine)
        finally:
            logging.disable(silenced)
        with engine.connect() as connection, whole_file(self.database, durable=True) as scratch:
            scratch.write_bytes(connection.connection.driver_connection.serialize())  # type: ignore[union-attr]
        engine.dispose()

    def follow_move(self) -> None:
        """MLflow stores absolute artifact paths, so a moved or copied workspace rewrites its own."""
        ours = f"SELECT experiment_id FROM experiment_tags WHERE key = '{OURS}format'"
        values = {"folder": self.artifact_location()}
        with self._connect() as database, database:
            query = f"SELECT 1 FROM experiments WHERE experiment_id IN ({ours}) AND artifact_location != :folder"
            if database.execute(query, values).fetchone():
                database.execute(
                    f"UPDATE experiments SET artifact_location = :folder WHERE experiment_id IN ({ours})", values
                )
                database.execute(
                    "UPDATE runs SET artifact_uri = :folder || '/' || run_uuid || '/artifacts' WHERE "
                    f"experiment_id IN ({ours})",
                    values,
                )

    def artifact_location(self) -> str:
        return self._folder.as_uri()

    def entries(self) -> list[Entry]:
        if not self.database.exists():
            return []
        found: dict[str, Entry] = {}
        query = """
            SELECT runs.run_uuid, status, runs.lifecycle_stage, start_time, runs.experiment_id,
                params.value, tags.key, tags.value
            FROM experiments JOIN runs USING (experiment_id)
            JOIN tags ON tags.run_uuid = runs.run_uuid AND tags.key GLOB :ours
            LEFT JOIN params ON params.run_uuid = runs.run_uuid AND params.key = :next
            WHERE experiments.name = :name
        """
        try:
            with self._connect() as database:
                rows = database.execute(query, {"ours": OURS + "*", "next": NEXT, "name": self.experiment}).fetchall()
        except sqlite3.DatabaseError as error:
            raise HarnessError(f"{self.database} can't be read: {error}.") from error
        for run_id, status, stage, started, experiment_id, next_stack, key, value in rows:
            if run_id not in found:
                found[run_id] = Entry(run_id, status, stage != "active", started, {}, next_stack)
            found[run_id].tags[key.removeprefix(OURS)] = value
            self.experiment_id = str(experiment_id)
        return list(found.values())

    def put(self, run_id: str, name: str, content: bytes) -> None:
        write_whole(self._folder / run_id / "artifacts" / name, content, durable=True)

    def fetch(self, run_id: str, name: str) -> Path | None:
        path = self._folder / run_id / "artifacts" / name
        return path if path.exists() else None


def require_usable_path(root: Path) -> None:
    if any(sign in str(root) for sign in "?%"):
        raise UserError(f"MLflow can't keep its database under {str(root)!r}. Rename the folder without ? or %.")


class ServerStore(Store):
    """MLflow itself takes credentials from MLFLOW_TRACKING_USERNAME, _PASSWORD or _TOKEN."""

    def __init__(self, address: str, experiment: str, cache: Cache) -> None:
        super().__init__(experiment)
        self.address = self.page = address.rstrip("/")
        self.cache = cache

    def _open(self) -> Any:
        # Left to its defaults, MLflow retries a dead server for four minutes.
        patience = {"MAX_RETRIES": "2", "BACKOFF_FACTOR": "1", "BACKOFF_JITTER": "0", "TIMEOUT": "30"}
        for name, value in patience.items():
            os.environ.setdefault(f"MLFLOW_HTTP_REQUEST_{name}", value)
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        return import_mlflow().MlflowClient(self.address, self.address)

    def entries(self) -> list[Entry]:
        with self.client() as client:
            from mlflow.entities import ViewType

            if self.experiment_id is None:
                experiment = client.get_experiment_by_name(self.experiment)
                if experiment is None:
                    return []
                self.experiment_id = experiment.experiment_id
            runs, kind = [], f"tags.`{OURS}kind`"
            for wanted in (f"{kind} != 'trial'", f"{kind} = 'trial' AND attributes.status = 'RUNNING'"):
                token = None
                while token != "":
                    # Oldest first, so that a run made meanwhile can't shift the pages.
                    page = client.search_runs(
                        [self.experiment_id], wanted, ViewType.ALL, 1000, ["attributes.start_time ASC"], token
                    )
                    runs += page
                    token = page.token or ""
        return [
            Entry(
                run.info.run_id,
                run.info.status,
                run.info.lifecycle_stage != "active",
                run.info.start_time,
                {key.removeprefix(OURS): value for key, value in run.data.tags.items() if key.startswith(OURS)},
                run.data.params.get(NEXT),
            )
            for run in runs
        ]

    def put(self, run_id: str, name: str, content: bytes) -> None:
        """The copy that is uploaded becomes the cached one only once the server has it."""
        kept = self.cache.path(f"run-{run_id}", name)
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder, self.client() as client:
            Path(folder, name).write_bytes(content)
            client.log_artifact(run_id, str(Path(folder, name)))
            Path(folder, name).replace(kept)

    def has(self, run_id: str, name: str) -> bool:
        with self.client() as client:
            return any(found.path == name for found in client.list_artifacts(run_id))

    def fetch(self, run_id: str, name: str) -> Path | None:
        kept = self.cache.path(f"run-{run_id}", name)
        if not kept.exists():
            if not self.has(run_id, name):
                return None
            with tempfile.TemporaryDirectory(dir=kept.parent) as folder, self.client() as client:
                Path(client.download_artifacts(run_id, name, folder)).replace(kept)
        return kept
