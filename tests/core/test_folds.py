import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

from harness.core.folds import holdout_rows, outer_folds, split_rows
from harness.core.target import Labels, Task

CASES = given(st.integers(100, 600), st.integers(2, 6), st.integers(0, 9999))


def labels(rows, seed, **beside):
    return Labels(
        Task("binary", ("0", "1")), (np.random.default_rng(seed).random(rows) < 0.3).astype(np.int8), **beside
    )


@CASES
def test_default_folds_are_scikit_learns(rows, count, seed):
    target = labels(rows, seed)
    expected = StratifiedKFold(count, shuffle=True, random_state=seed).split(target.y, target.y)
    for ours, theirs in zip(outer_folds(target, count, seed).split(), expected, strict=True):
        assert all(map(np.array_equal, ours, theirs))


@CASES
def test_inner_splits_are_stratified(rows, count, seed):
    target = labels(rows, seed)
    assert np.ptp(np.bincount(split_rows(target, count, seed).of_row, target.y)) <= 2


@CASES
def test_no_group_crosses_a_split(rows, count, seed):
    group = np.random.default_rng(seed).integers(30, size=rows)
    target = labels(rows, seed, group=group)
    sealed = holdout_rows(target, 0.2, seed)
    splits = [*outer_folds(target, count, seed).split(), (~sealed, sealed)]
    assert len(splits) == count + 1
    for training, validation in splits:
        assert len(group[validation]) and not set(group[training]) & set(group[validation])


@CASES
def test_time_only_looks_back_and_keeps_ties_together(rows, count, seed):
    time = np.random.default_rng(seed).integers(40, size=rows)
    target = labels(rows, seed, time=time)
    sealed = holdout_rows(target, 0.2, seed)
    for training, validation in [*outer_folds(target, count, seed).split(), (~sealed, sealed)]:
        assert time[training].max() < time[validation].min()


@CASES
def test_holdout_has_its_share_of_each_class(rows, count, seed):
    target = labels(rows, seed)
    sealed = holdout_rows(target, 1 / (count + 1), seed)
    assert np.abs(np.bincount(target.y, sealed) - np.bincount(target.y) / (count + 1)).max() <= 1
