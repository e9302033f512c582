"""A job: one fit, or one pilot, of one candidate, described so that any worker can run it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.files import hash_of
from harness.dataset.training_data import TrainingData
from harness.recipes.candidate import Candidate
from harness.resamplers import Bag
from harness.training.nesting import Split


@dataclass(frozen=True)
class Job:
    recipe: bytes
    digest: str  # of the recipe; with fold and bag it seeds the fit
    encoding: str  # candidates that share it share their encoded folds
    columns: list[str]  # of the table, before any features function
    table: Path
    inputs: Path | None = None  # the predictions of the candidates that it is built on
    is_strict: bool = True  # whether `keep` and `drop` may name only columns that are there
    fold: int = 0
    split: Split | None = None  # rows to use in place of the fold's; such a fit is never kept
    bag: int = 0
    pilot: bool = False
    settings: dict[str, float] = field(default_factory=dict)  # what the pilots chose
    folders: tuple[str, ...] = ()  # of libraries outside site-packages
    command: str | None = None  # set where there is users' code, whose results are kept for this command alone

    @property
    def rows_name(self) -> int | str:
        """What tells its rows from those of the candidate's other fits."""
        return self.split.name if self.split else self.fold

    @property
    def checkpoint(self) -> str:
        return f"pilot-{self.fold}" if self.pilot else f"fit-{self.rows_name}-{self.bag}"

    def rows(self, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
        """The rows that its fold or split trains on, and those that it predicts."""
        if self.split:
            return np.flatnonzero(self.split.training), np.flatnonzero(self.split.wanted)
        return data.folds.training(self.fold), data.folds.validation(self.fold)

    def bags(self, candidate: Candidate, y: np.ndarray, seed: int) -> list[Bag]:
        """One for each fit on its rows, whose labels are `y`."""
        if candidate.resampler is None:
            return [Bag()] * candidate.seeds
        rng = np.random.default_rng(seed_of(seed, self.digest, self.rows_name))
        return [bag for _ in range(candidate.seeds) for bag in candidate.resampler.plan(y, rng)]


def shared_work(table: Path) -> Path:
    """The folder in which encoders keep what other candidates on this table can use. It goes when the table does."""
    return table.with_suffix(".work")


def seed_of(*pieces: Any) -> int:
    return int(hash_of(*pieces)[:7], 16)


def with_weight(data: TrainingData, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that count."""
    return rows if data.target.weight is None else rows[data.target.weight[rows] > 0]
