"""Which labels a user's metric was written for: the table's own, or the class numbers 0, 1, …"""

from dataclasses import replace

import numpy as np

from harness.core.errors import UserError
from harness.core.metrics import BuiltIn, Metric
from harness.core.target import Labels, Task

ROWS_PER_CLASS = 20


def with_labels(metric: Metric, task: Task, weighted: bool) -> Metric:
    """The metric with `labels` settled, by trying it on made-up predictions that are right and that are wrong.

    Two classes get 0 and 1 unless the metric makes no sense of them. More classes get whichever labels it scores
    better when the predictions are right, and the table's own in a tie.
    """
    if isinstance(metric, BuiltIn) or metric.labels or not task.classes:
        return metric
    merits = {labels: _merit(replace(metric, labels=labels), task, weighted) for labels in ("own", "numbers")}
    own, numbers = merits["own"], merits["numbers"]
    if task.kind == "binary":
        return replace(metric, labels="own" if numbers is None and own is not None else "numbers")
    prefers_numbers = numbers is not None and (own is None or numbers > own + 1e-9 * abs(own))
    return replace(metric, labels="numbers" if prefers_numbers else "own")


def _merit(metric: Metric, task: Task, weighted: bool) -> float | None:
    """The score of right predictions, higher being better; None if it fails, or wrong ones score as well."""
    count = len(task.classes)
    y = np.tile(np.arange(count), ROWS_PER_CLASS).astype(np.int8)
    target = Labels(task, y, np.ones(len(y)) if weighted else None)

    def score(predicted_classes: np.ndarray) -> float:
        shares = np.where(predicted_classes[:, None] == np.arange(count), 1 - 1e-3, 1e-3 / (count - 1))
        return metric.sign * metric.measure(target, shares[:, -task.outputs :])[0]

    try:
        right, wrong = score(y), score((y + count // 2) % count)
    except UserError:
        return None
    return right if right > wrong + 1e-9 * abs(wrong) else None
