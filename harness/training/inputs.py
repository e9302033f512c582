"""Other candidates' predictions, as the files that a second-level candidate's fits read them from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.core.cache import Cache
from harness.core.files import hash_of, whole_file
from harness.dataset.training_data import TrainingData
from harness.training.nesting import Nesting, Split


@dataclass(frozen=True)
class Input:
    """A candidate that another is built on. Its predictions are rows × outputs, per unit of exposure."""

    key: str
    out_of_fold: Callable[[], np.ndarray]
    replay: Callable[[Sequence[Split]], list[np.ndarray]]  # each split's wanted rows, by a fit on its training rows


@dataclass(frozen=True)
class _File:
    path: Path
    training: np.ndarray  # a mask of the rows that get nested predictions
    unseen: Split | None  # predicts the other rows, where their OOF predictions won't do


class InputFiles:
    """Each file holds inputs × rows × outputs, for one fit's training rows and those that it predicts."""

    def __init__(self, inputs: Sequence[Input], data: TrainingData, cache: Cache) -> None:
        self._inputs, self._data, self._cache = inputs, data, cache
        self._nesting = Nesting(data)

    def for_pilots(self) -> Path:
        """Pilots only choose a setting, so OOF predictions serve wherever there are any."""
        if self._data.folds.by_time:
            return self.for_folds([0])[0]
        return self._written([self._file(np.zeros(len(self._data.target), bool))])[0]

    def for_folds(self, folds: Sequence[int]) -> list[Path]:
        splits = [Split.of_fold(self._data.folds, fold) for fold in folds]
        return self._written([self._file(split.training) for split in splits])

    def for_splits(self, splits: Sequence[Split]) -> list[Path]:
        return self._written([self._file(split.training, split.wanted) for split in splits])

    def _file(self, training: np.ndarray, wanted: np.ndarray | None = None) -> _File:
        training = training & self._nesting.rows
        unseen = None
        if wanted is not None and (outside := wanted & self._nesting.rows & ~training).any():
            unseen = Split(training, outside)
        keys = [one.key for one in self._inputs]
        name = "table-" + hash_of(keys, self._data.rows_hash, np.packbits(training), unseen and unseen.name)
        return _File(self._cache.path(name, name), training, unseen)

    def _written(self, files: list[_File]) -> list[Path]:
        """Makes those that the cache lacks. All of one input's fits run side by side."""
        missing = list({file.path: file for file in files if not _is_whole(file.path)}.values())
        pieces = [self._pieces(file) for file in missing]
        splits = list({split.name: split for of_file in pieces for _, split in of_file}.values())
        names = [split.name for split in splits]
        replayed = [dict(zip(names, one.replay(splits))) if splits else {} for one in self._inputs]
        for file, of_file in zip(missing, pieces):
            values = np.array([one.out_of_fold() for one in self._inputs], self._data.target.task.dtype)
            for of_input, by_split in zip(values, replayed):
                for rows, split in of_file:
                    of_input[rows] = by_split[split.name][rows[split.wanted]]
                _fill_gaps(of_input)
            with whole_file(file.path) as scratch, scratch.open("wb") as stream:
                np.save(stream, values)
        return [file.path for file in files]

    def _pieces(self, file: _File) -> list[tuple[np.ndarray, Split]]:
        """Masks of rows, each with the split whose fit predicts them."""
        pieces = self._nesting.within(file.training)
        if file.unseen:
            pieces.append((file.unseen.wanted, file.unseen))
        return pieces


def _fill_gaps(predictions: np.ndarray) -> None:
    """An imported candidate has nothing for the first block of time, and can't be fitted there."""
    gaps = np.isnan(predictions[:, 0])
    if gaps.any():
        predictions[gaps] = predictions[~gaps].mean(axis=0)


def _is_whole(path: Path) -> bool:
    try:
        load_inputs(path)
    except OSError, ValueError, EOFError:
        return False
    return True


def load_inputs(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")
