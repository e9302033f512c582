"""Nested folds: predictions for a fit's training rows, by models that saw neither those rows nor its validation rows.

Ordinary OOF predictions won't do there. They come from models that trained on the validation fold, and a flexible
second level can find that trace of its labels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from harness.core.errors import UserError
from harness.core.files import hash_of
from harness.core.folds import TOO_EARLY, Folds, split_rows

if TYPE_CHECKING:
    from harness.dataset.training_data import TrainingData

MOST_BLOCKS = 5  # more folds are merged, so that the cost doesn't grow with their square
_BLOCKS_PER_FOLD = {2: 3, 3: 2}  # so few folds are cut up, or too little would be left to train on


@dataclass(frozen=True, eq=False)
class Split:
    """Masks of the rows that a fit trains on, and of those that it is to predict."""

    training: np.ndarray
    wanted: np.ndarray

    @cached_property
    def name(self) -> str:
        return hash_of(np.packbits(self.training), np.packbits(self.wanted))

    @classmethod
    def of_fold(cls, folds: Folds, fold: int) -> "Split":
        training = np.zeros(len(folds.of_row), bool)
        training[folds.training(fold)] = True
        return cls(training, folds.of_row == fold)


class Nesting:
    """Cuts training rows into blocks, so that the fits for different folds coincide and are made once.

    With five folds the blocks are the folds. The fit without folds 1 and 2 then serves both, and ten serve all.
    """

    def __init__(self, data: "TrainingData") -> None:
        self._data = data

    @cached_property
    def rows(self) -> np.ndarray:
        """A mask of the rows whose OOF predictions can't be trained on.

        With time, OOF predictions know nothing of later folds, so that is only the first block, which has none.
        """
        folds = self._data.folds
        if folds.by_time:
            return folds.of_row == TOO_EARLY
        return np.ones(len(folds.of_row), bool)

    @cached_property
    def _blocks(self) -> np.ndarray:
        folds = self._data.folds
        if folds.by_time:
            return self._cut([self.rows], MOST_BLOCKS)
        if len(folds) in _BLOCKS_PER_FOLD:
            return self._cut([folds.of_row == fold for fold in range(len(folds))], _BLOCKS_PER_FOLD[len(folds)])
        return folds.of_row.astype(int) * min(MOST_BLOCKS, len(folds)) // len(folds)

    def _cut(self, masks: list[np.ndarray], pieces: int) -> np.ndarray:
        """Each row's block, with each mask cut into `pieces` that keep groups together; -1 outside the masks."""
        blocks = np.full(len(self._data.target), -1)
        for number, mask in enumerate(masks):
            labels = replace(self._data.target.take(mask), time=None)
            blocks[mask] = number * pieces + split_rows(labels, pieces, self._data.seed).of_row
        return blocks

    def within(self, training: np.ndarray) -> list[tuple[np.ndarray, Split]]:
        """For each block of these training rows: a mask of its rows, and a split that trains on the other blocks."""
        blocks = self._blocks
        in_whole_blocks = training & ~np.isin(blocks, np.unique(blocks[~training]))
        # Leaving out what remains of a cut block lets neighbouring folds share their fits.
        usable = in_whole_blocks if 3 * in_whole_blocks.sum() >= 2 * training.sum() else training
        found = []
        for block in np.unique(blocks[training]):
            others = usable & (blocks != block)
            if not others.any():
                raise UserError(
                    "It stands on too many levels of other candidates: each level holds out more rows, and none are "
                    "left to train the lowest on. Take a level out."
                )
            found.append((training & (blocks == block), Split(others, self.rows & ~others)))
        return found
