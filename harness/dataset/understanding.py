"""What `init` understood, in words."""

from dataclasses import dataclass
from html import escape

import numpy as np

from harness.config import Config
from harness.core.metrics import Metric
from harness.dataset.rows import Rows
from harness.dataset.training_data import TrainingData
from harness.tables.cells import CATEGORY, DATE, KINDS, NUMBER


@dataclass(frozen=True)
class Understanding:
    config: Config
    lines: list[str]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([*self.lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def describe(config: Config, data: TrainingData, rows: Rows, metric: Metric) -> list[str]:
    """One line each for the rows, target, metric, folds, columns with a job and kinds of feature."""
    sealed = len(rows.table) - len(data.target)
    facts = {
        "Rows": f"{len(rows.table):,}" + (f", of which {sealed:,} are sealed as the holdout" if sealed else ""),
        "Target": f"{config.target!r}: {data.target.task.kind}, {_labels(data)}",
        "Metric": f"{metric.name} ({'higher' if metric.greater_is_better else 'lower'} is better)",
        "Folds": f"{len(data.folds)}, {_folds(config, rows)}",
    }
    for role in ("id", "weight", "exposure", "environment"):
        facts[role.capitalize()] = repr(config.roles[role]) if role in config.roles else ""
    for kind, heading in zip(KINDS, ("Numbers", "Categories", "Dates", "Texts")):
        columns = [column for column in data.schema.values() if column.kind == kind]
        facts[heading] = ", ".join(
            f"{one.name} ({len(one.levels or ()):,})" if kind == CATEGORY else one.name for one in columns
        )
    if config.time in data.frame and data.frame[config.time].dtype.kind == "M":
        facts["Time"] = f"from {data.frame[config.time].min()} to {data.frame[config.time].max()}"
    spellings = {(column.kind, column.spelling) for column in data.schema.values()}
    unusual = {(NUMBER, ","): "decimal commas", (DATE, "day first"): "day first", (DATE, "month first"): "month first"}
    facts["Spelling"] = ", ".join(words for spelling, words in unusual.items() if spelling in spellings)
    return [f"{heading:<10} {text}" for heading, text in facts.items() if text]


def _labels(data: TrainingData) -> str:
    task, y = data.target.task, data.target.y
    if task.kind == "binary":
        return f"positive class {task.classes[1]!r} in {y.mean():.2%} of rows"
    if task.kind == "regression":
        return f"mean {y.mean():.6g}, from {y.min():.6g} to {y.max():.6g}"
    shares = ", ".join(f"{name!r} {share:.1%}" for name, share in zip(task.classes, np.bincount(y) / len(y)))
    return shares + (" (for amounts, use --task regression)" if all(name.isdigit() for name in task.classes) else "")


def _folds(config: Config, rows: Rows) -> str:
    if config.leave_environment_out:
        return "one per environment"
    how = "random" if config.task == "regression" else "stratified"
    for role, wording in (("group", "grouped by"), ("time", "in order of"), ("fold_column", "from")):
        if role in config.roles:
            how = f"{wording} {config.roles[role]!r}"
    return f"{how}, with copies of a row together" if "group" in rows.table else how
