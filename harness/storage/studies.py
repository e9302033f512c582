"""Where Optuna's studies live: a journal file that several processes share, or a team's database."""

import os
from pathlib import Path
from typing import Any

from filelock import FileLock
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.storages.journal._file import BaseJournalFileLock

from harness.config import Config
from harness.core.errors import HarnessError, UserError

JOURNAL = "optuna.log"


class _Lock(BaseJournalFileLock):
    """Unlike Optuna's own, it is released when its process is killed."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._lock = journal, FileLock(journal.parent / ".harness" / "optuna.lock")

    def acquire(self) -> bool:
        self._lock.acquire()
        with self._journal.open("rb+") as file:  # a full disk can leave half a line, which would spoil the next
            if file.seek(0, os.SEEK_END) and (file.seek(-1, os.SEEK_END), file.read(1))[1] != b"\n":
                file.truncate(self._journal.read_bytes().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self._lock.release()


def study_storage(root: Path, config: Config) -> Any:
    if config.optuna_storage is None:
        return JournalStorage(JournalFileBackend(str(root / JOURNAL), _Lock(root / JOURNAL)))
    from sqlalchemy.exc import SQLAlchemyError

    try:
        timeout = {"connect_args": {"connect_timeout": 10}} if config.optuna_storage.startswith("postgres") else {}
        return RDBStorage(config.optuna_storage, timeout)
    except ImportError as error:
        raise UserError(
            'The database driver is an extra. In the harness checkout, run: pip install ".[team]"'
        ) from error
    except SQLAlchemyError as error:
        raise HarnessError(
            f"Optuna's storage at {config.optuna_storage} failed: {str(error).splitlines()[0]}"
        ) from error
