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


@lru_cache(maxsize=2)
def load_data(path: Path) -> TrainingData:
    """Memory-mapped, so that every worker on a machine shares one copy. The name says what the file holds."""
    return joblib.load(path, mmap_mode="r")
