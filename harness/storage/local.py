"""A workspace's own store: MLflow's SQLite file, with the artifacts beside it."""

import logging
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, UserError
from harness.core.files import whole_file, write_whole
from harness.storage.store import FORMAT_TAG, NAME_TAG, NEXT, OURS, Entry, Experiment, Store, import_mlflow

DATABASE = "mlflow.db"


class LocalStore(Store):
    """Reads go straight to the files, so that `status` and `predict` never pay for importing MLflow."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, self.database = root, root / DATABASE
        self.address, self.page = str(self.database), "http://127.0.0.1:5000"
        self._folder = root / "mlruns"

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.database, timeout=120))

    def _query(self, query: str, **values: str) -> list[Any]:
        if not self.database.exists():
            return []
        try:
            with self._connect() as database:
                return database.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise HarnessError(
                f"{self.database} can't be read: {error}. Run the same command again once that is put right."
            ) from error

    def _open(self) -> Any:
        from filelock import FileLock

        require_usable_path(self.root)
        mlflow = import_mlflow()
        (self.root / ".harness").mkdir(exist_ok=True)
        with FileLock(self.root / ".harness" / "database.lock"):
            if self.database.exists():
                self._migrate(mlflow.__version__)
            else:
                self._create()
        self._follow_move()
        # MLflow keeps one connection pool per URI. The inode tells a new file at the same path from the old.
        uri = f"sqlite:///{self.database}?timeout=120.{self.database.stat().st_ino}"
        return mlflow.MlflowClient(uri, uri)

    def _create(self) -> None:
        """Built in memory and then renamed: a half-made schema would be broken for good."""
        with _with_todays_schema(None) as made, whole_file(self.database, durable=True) as scratch:
            scratch.write_bytes(made.serialize())

    def _migrate(self, mlflow_version: str) -> None:
        """Brings an older MLflow's database up to date in one transaction, once a copy of it has been saved."""
        revisions = self._query("SELECT version_num FROM alembic_version")
        known = _schema_revisions()
        if not revisions or revisions[0][0] == known.get_current_head():
            return
        revision = revisions[0][0]
        if revision not in {script.revision for script in known.walk_revisions()}:
            raise UserError(
                f"{DATABASE} was written by a newer MLflow than this one, {mlflow_version}. Upgrade MLflow."
            )
        copy = self.database.with_name(f"{DATABASE}.before-{mlflow_version}")
        with self._connect() as database:
            write_whole(copy, database.serialize(), durable=True)
            with _with_todays_schema(database) as migrated:
                migrated.backup(database)
        warnings.warn(f"{DATABASE} was migrated to MLflow {mlflow_version}. The old one is {copy.name}.", stacklevel=2)

    def _follow_move(self) -> None:
        """MLflow stores absolute artifact paths, so a moved or copied workspace rewrites its own."""
        ours = "experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
        values = {"folder": self.artifact_location(), "tag": FORMAT_TAG}
        if not self._query(f"SELECT 1 FROM experiments WHERE {ours} AND artifact_location != :folder", **values):
            return
        with self._connect() as database, database:
            database.execute(f"UPDATE experiments SET artifact_location = :folder WHERE {ours}", values)
            database.execute(
                f"UPDATE runs SET artifact_uri = :folder || '/' || run_uuid || '/artifacts' WHERE {ours}", values
            )

    def artifact_location(self) -> str:
        return self._folder.as_uri()

    def experiments(self) -> list[Experiment]:
        query = """
            SELECT experiments.experiment_id, name, ours.value
            FROM experiments
            JOIN experiment_tags AS made ON made.experiment_id = experiments.experiment_id AND made.key = :format
            LEFT JOIN experiment_tags AS ours ON ours.experiment_id = experiments.experiment_id AND ours.key = :name
        """
        rows = self._query(query, format=FORMAT_TAG, name=NAME_TAG)
        return [Experiment(str(number), name, our_name) for number, name, our_name in rows]

    def entries(self, experiment_id: str) -> list[Entry]:
        query = """
            SELECT runs.run_uuid, status, lifecycle_stage, start_time, params.value, tags.key, tags.value
            FROM runs
            JOIN tags ON tags.run_uuid = runs.run_uuid AND tags.key GLOB :ours
            LEFT JOIN params ON params.run_uuid = runs.run_uuid AND params.key = :next
            WHERE experiment_id = :experiment
        """
        found: dict[str, Entry] = {}
        rows = self._query(query, ours=OURS + "*", next=NEXT, experiment=experiment_id)
        for run_id, status, stage, started, next_stack, key, value in rows:
            if run_id not in found:
                found[run_id] = Entry(run_id, status, stage != "active", started, {}, next_stack)
            found[run_id].tags[key.removeprefix(OURS)] = value
        return list(found.values())

    def put(self, run_id: str, name: str, content: bytes) -> None:
        write_whole(self._folder / run_id / "artifacts" / name, content, durable=True)

    def fetch(self, run_id: str, name: str) -> Path | None:
        path = self._folder / run_id / "artifacts" / name
        return path if path.exists() else None


def _schema_revisions() -> Any:
    """MLflow's migrations, as Alembic lists them."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    return ScriptDirectory(str(Path(db_migrations.__file__).parent))


@contextmanager
def _with_todays_schema(source: sqlite3.Connection | None) -> Iterator[sqlite3.Connection]:
    """A database in memory that has been through MLflow's migrations: a copy of `source`, or an empty one."""
    import sqlalchemy
    from mlflow.store.db.utils import _initialize_tables

    with closing(sqlite3.connect(":memory:")) as database:
        if source:
            source.backup(database)
        engine = sqlalchemy.create_engine("sqlite://", creator=lambda: database, poolclass=sqlalchemy.StaticPool)
        silenced = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            _initialize_tables(engine)
        finally:
            logging.disable(silenced)
        yield database


def require_usable_path(root: Path) -> None:
    if any(sign in str(root) for sign in "?%"):
        raise UserError(f"MLflow can't keep its database under {str(root)!r}. Rename the folder without ? or %.")
