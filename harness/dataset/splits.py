"""Making a workspace's folds and holdout, and checking that they can be scored."""

import numpy as np

from harness.config import Config
from harness.core import limits
from harness.core.errors import UserError
from harness.core.folds import HOLDOUT, Folds, holdout_rows, outer_folds
from harness.core.target import Labels


def make_folds(target: Labels, config: Config, given: np.ndarray | None) -> Folds:
    """`given` holds the fold column's numbers, if there is one."""
    fixed = "fold_column" if config.fold_column else "leave_environment_out" if config.leave_environment_out else None
    if config.time and (config.group or fixed):
        raise UserError(f"`time` and `{fixed or 'group'}` each decide the folds, and can't both hold. Choose one.")
    if config.leave_environment_out and (config.fold_column or not config.environment):
        raise UserError("`leave_environment_out` needs an `environment` column, and no `fold_column`.")
    open_rows = (
        np.flatnonzero(~holdout_rows(target, config.holdout, config.seed)) if config.holdout else np.arange(len(target))
    )
    rest, of_row = target.take(open_rows), np.full(len(target), HOLDOUT, np.int16)
    if fixed:
        given = target.environment if given is None else given
        numbers, inverse = np.unique(np.asarray(given)[open_rows], return_inverse=True)
        limits.check("folds", len(numbers))
        of_row[open_rows] = inverse
    else:
        limits.check("folds", config.folds)
        _require_enough(rest, config)
        of_row[open_rows] = outer_folds(rest, config.folds, config.seed).of_row
    folds = Folds(of_row, by_time=bool(config.time))
    _check_folds(folds, target, config)
    return folds


def _require_enough(target: Labels, config: Config) -> None:
    if target.task.kind == "binary":
        counts = {
            f"rows of class {name!r}": int((target.y == label).sum()) for label, name in enumerate(target.task.classes)
        }
    elif target.task.kind == "multiclass":
        counts = {"rows of the largest class": int(np.bincount(target.y, minlength=1).max())}
    else:
        counts = {"pairs of rows": len(target) // 2}
    if target.group is not None:
        counts["groups" if config.group else "distinct rows"] = len(np.unique(target.group))
    for what, count in counts.items():
        if count < config.folds:
            raise UserError(
                f"There are only {count} {what}, fewer than the {config.folds} folds. Bring more rows, or lower "
                "--folds."
            )


def _check_folds(folds: Folds, target: Labels, config: Config) -> None:
    if len(folds) < 2:
        raise UserError(
            f"The folds need at least {3 if config.time else 2} distinct values in their column, outside the holdout."
        )
    for fold in range(len(folds)):
        rows = folds.validation(fold)
        rows = rows if target.weight is None else rows[target.weight[rows] > 0]
        if not len(rows) or (target.task.kind == "binary" and np.ptp(target.y[rows]) == 0):
            raise UserError(
                f"Fold {fold} has {len(rows):,} row(s) that count, and not both classes, so it can't be scored. "
                "Use fewer folds."
            )
    if target.group is not None:
        pairs = np.unique(target.group.astype(np.int64) * 1000 + folds.of_row - HOLDOUT)
        if crossing := len(pairs) - len(np.unique(pairs // 1000)):
            raise UserError(
                f"The given folds split groups of {config.group!r} {crossing:,} time(s). Drop one of the two settings."
            )
