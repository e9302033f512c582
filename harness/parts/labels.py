"""Between a table's own labels and the class numbers that our models work with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError, examples
from harness.core.target import Task
from harness.tables.schema import loose


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Each label's place among the classes, or -1. Another spelling counts if exactly one class fits it."""
    found, known = (pd.Series(texts, dtype="str").str.casefold() for texts in (labels, classes))
    places = pd.Index(known).get_indexer(found)
    keys = loose(known).drop_duplicates(keep=False)
    respelt = np.append(keys.index, -1)[pd.Index(keys).get_indexer(loose(found))]
    return np.where(places < 0, respelt, places)


def class_weights(given: Mapping[Any, float] | Sequence[float], task: Task, setting: str) -> list[float]:
    """A weight for each class number, from weights by the table's own labels or in their sorted order."""
    count = len(task.classes)
    if not count:
        raise UserError(f"{setting} is for classes, and this task is regression. Use --weight.")
    if not isinstance(given, Mapping):
        if len(given) != count:
            raise UserError(
                f"{setting} has {len(given)} weights, and these rows have {count} classes. Give them by label."
            )
        return [float(given[place]) for place in np.argsort(np.argsort(task.labels))]
    places = class_numbers([str(label) for label in given], task.classes)
    if (places >= 0).sum() not in (len(given), count):  # a fold may lack a class that has a weight
        if not all(isinstance(label, int) and 0 <= label < count for label in given):
            raise UserError(f"{setting} names {examples(given, 6)}, but the classes are {examples(task.classes, 6)}.")
        places = np.array(list(given))
    by_number = dict(zip(places.tolist(), given.values()))
    return [float(by_number.get(number, 1.0)) for number in range(count)]
