"""Remembers which columns have changed under each candidate, so that asking again needn't read the training table."""

import json
from contextlib import suppress
from pathlib import Path

from harness.config import Config
from harness.core.files import hash_of, parts_of, write_whole


class KnownChanges:
    """What was found holds until the training file or the configuration is touched."""

    def __init__(self, root: Path, config: Config) -> None:
        self._file = root / ".harness" / "changes.json"
        self._stamp = hash_of(config, _file_stamps(root / config.train))
        self.by_run_id: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):
            stored = json.loads(self._file.read_bytes())
            if stored["stamp"] == self._stamp:
                self.by_run_id = stored["changes"]

    def add(self, changes: dict[str, list[str]]) -> None:
        self.by_run_id |= changes
        with suppress(OSError):  # a workspace may be read-only
            write_whole(self._file, json.dumps({"stamp": self._stamp, "changes": self.by_run_id}).encode())


def _file_stamps(path: Path) -> list[tuple[int, ...]]:
    """A copy can keep the time of a file's content, but not that of its last change."""
    stats = [part.stat() for part in parts_of(path.expanduser()) if part.exists()]
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
