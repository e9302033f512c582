"""The rows that training may see. A sealed holdout is never among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from harness.core.files import whole_file
from harness.core.folds import Folds
from harness.core.target import Labels
from harness.tables.schema import Column


@dataclass(frozen=True)
class TrainingData:
    frame: pd.DataFrame
    target: Labels
    folds: Folds
    seed: int
    column_hashes: dict[str, str]
    rows_hash: str  # of everything but the frame
    schema: dict[str, Column]  # how the frame was read

    def stored_schema(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """What a model keeps, so that it reads these columns of new rows as they were read here."""
        return [self.schema[name].stored for name in names]

    def save(self, path: Path) -> None:
        with whole_file(path) as scratch:
            joblib.dump(self, scratch)


def load_data(path: Path) -> TrainingData:
    """Memory-mapped, so that every worker on a machine shares one copy. The name says what the file holds."""
    return _mapped(path, path.stat().st_size)


@lru_cache(maxsize=2)
def _mapped(path: Path, size: int) -> TrainingData:
    """The size tells a file that has been cut short since from the one that was mapped."""
    return joblib.load(path, mmap_mode="r")


def is_whole(path: Path) -> bool:
    """Whether the file is there and can be loaded. The cache isn't synced to disk, so a power cut can cut it short."""
    try:
        load_data(path)
    except Exception:  # unpickling part of a file can raise nearly anything
        return False
    return True
