"""Remembers which columns have changed under each candidate, so that asking again needn't parse the training table."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.config import Config
from harness.core.files import hash_of, hash_of_file, parts_of, write_whole


class KnownChanges:
    """What was found holds until the training file's content or the configuration changes."""

    def __init__(self, root: Path, config: Config) -> None:
        self._file, self._train = root / ".harness" / "changes.json", root / config.train
        self._config = hash_of(config)

    @cached_property
    def _stamp(self) -> str:
        """It stays the same while the file is untouched, which saves reading it."""
        stats = [part.stat() for part in parts_of(self._train) if part.exists()]
        return hash_of([(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])

    @cached_property
    def train_hash(self) -> str | None:
        """Of the training file's content; None if it isn't here."""
        self._stamp  # noqa: B018  # taken first, so that an edit meanwhile can't hide behind it
        return hash_of_file(self._train) if self._train.exists() else None

    @cached_property
    def _stored(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return json.loads(self._file.read_bytes())
        return {"config": None, "changes": {}}

    @cached_property
    def by_run_id(self) -> dict[str, list[str]]:
        """What still holds."""
        stored = self._stored
        if stored["config"] != self._config:
            return {}
        if stored["stamp"] != self._stamp:
            if stored["train"] != self.train_hash:
                return {}
            self._save(stored["changes"])  # it was only copied or touched
        return stored["changes"]

    def when_last_seen(self, run_id: str) -> list[str]:
        """What was found the last time that there was a training file, whether or not it still holds."""
        return self._stored["changes"].get(run_id, []) if self._stored.get("train") else []

    def add(self, changes: dict[str, list[str]]) -> None:
        self.by_run_id.update(changes)
        self._save(self.by_run_id)

    def _save(self, changes: dict[str, list[str]]) -> None:
        stored = {"config": self._config, "stamp": self._stamp, "train": self.train_hash, "changes": changes}
        with suppress(OSError):  # a workspace may be read-only
            write_whole(self._file, json.dumps(stored).encode())
