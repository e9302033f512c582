"""The cache in `.harness/cache`: finished fits, typed tables and downloads. All of it can be rebuilt."""

import os
import shutil
import time
import zlib
from pathlib import Path

from harness.core.files import write_whole

IN_USE_SECONDS = 3600


def folder_size(folder: Path) -> int:
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.stat(os.path.join(place, name)).st_size
            except FileNotFoundError:  # another process is at work here
                continue
    return total


class Cache:
    def __init__(self, root: Path) -> None:
        self.folder = root / ".harness" / "cache"

    def path(self, key: str, name: str) -> Path:
        """Asking marks the entry as used."""
        (self.folder / key).mkdir(parents=True, exist_ok=True)
        os.utime(self.folder / key)
        return self.folder / key / name

    def get(self, key: str, name: str) -> bytes | None:
        try:
            content = self.path(key, name).read_bytes()
        except FileNotFoundError:
            return None
        # Entries aren't synced to disk, so a power cut can leave one cut short.
        return content[4:] if content[:4] == zlib.crc32(content[4:]).to_bytes(4) and content[4:] else None

    def put(self, key: str, name: str, content: bytes) -> None:
        write_whole(self.path(key, name), zlib.crc32(content).to_bytes(4) + content)

    def trim(self, most_bytes: float) -> None:
        """Drops the entries used longest ago. A recent table stays: another command's workers may need it."""
        entries = [(entry.stat().st_mtime, entry) for entry in self.folder.glob("*") if entry.exists()]
        total = 0
        for used, entry in sorted(entries, reverse=True):
            total += folder_size(entry)
            if total > most_bytes and not (entry.name.startswith("table-") and time.time() - used < IN_USE_SECONDS):
                shutil.rmtree(entry, ignore_errors=True)
