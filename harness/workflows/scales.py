"""What a predictions file's columns mean: which belong to one model, and on what scale they are."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.errors import UserError, examples
from harness.core.target import Task
from harness.tables import cells

LARGEST_LOGIT = 16  # beyond it float32 probabilities tie at 1


def find_models(frame: pd.DataFrame, task: Task, label: str) -> dict[str, list[str]]:
    """Each model's columns: one, or for several classes one per class, in the workspace's order."""
    spelling = cells.Spelling().of(frame)
    head = frame.head(1000)
    numeric = [
        name
        for name in frame
        if cells.kind_of(head[name], spelling) == cells.NUMBER or head[name].astype("str").str.fullmatch(r"-?\d+").all()
    ]
    if len(numeric) < frame.shape[1] or not numeric:
        others = examples(name for name in frame if name not in numeric)
        raise UserError(
            f"{label} must hold numbers for each model"
            + (f", and {others} isn't that. If it is the id, init with --id." if others else ".")
        )
    if task.kind == "regression":
        return {name: [name] for name in numeric}
    sums = sum(cells.numbers(head[name], spelling) for name in numeric)
    one_model = len(numeric) == len(task.classes) and (
        task.outputs > 1 or np.nanmax(np.abs(sums - 1), initial=0) < 2e-3
    )
    by_class = _by_class(numeric, task.classes)
    if task.kind == "binary":
        return {
            name: [name]
            for name in ([next(iter(by_class.values()))[1] if by_class else numeric[1]] if one_model else numeric)
        }
    if not by_class and not one_model:
        raise UserError(f"{label} needs one column per class for each model, named after {examples(task.classes, 8)}.")
    if not by_class and not _by_class(numeric, tuple(map(str, range(task.outputs)))):
        raise UserError(
            f"It isn't clear which class each column of {label} is for. Name them after {examples(task.classes, 8)}."
        )
    return by_class or _by_class(numeric, tuple(map(str, range(task.outputs))))


def _by_class(columns: list[str], classes: tuple[str, ...]) -> dict[str, list[str]]:
    """Groups columns that end in each class's name, such as lgb_cat and lgb_dog; empty unless all fit."""
    groups: dict[str, dict[str, str]] = {}
    for column in columns:
        endings = [name for name in classes if column.casefold().endswith(name.casefold())]
        if not endings:
            return {}
        name = max(endings, key=len)
        groups.setdefault(re.sub(r"[\W_]+$", "", column[: -len(name)]), {})[name] = column
    complete = all(len(group) == len(classes) for group in groups.values())
    return {model: [group[name] for name in classes] for model, group in groups.items()} if complete else {}


def match_models(oof: dict[str, list[str]], test: dict[str, list[str]], label: str) -> dict[str, list[str]]:
    if len(oof) == len(test) == 1:
        return dict(zip(oof, test.values()))

    def bare(name: str) -> str:
        return re.sub(r"[\W_]|oof|test|preds?", "", name.lower())

    by_bare = {bare(name): columns for name, columns in test.items()}
    if absent := [name for name in oof if name not in test and (bare(name) not in by_bare or len(by_bare) < len(test))]:
        raise UserError(f"{label} has no column for {examples(absent)}. Name its columns as in the OOF file.")
    return {name: test.get(name) or by_bare[bare(name)] for name in oof}


def _kind(values: np.ndarray, task: Task) -> str:
    if task.kind == "regression":
        return "value"
    low, high = values.min(), values.max()
    if low >= 0 and high <= 1:
        if ((values == 0) | (values == 1)).all():
            return "label"
        # Ranks that were divided by their count already: evenly spread, as no model's probabilities are.
        even = (
            task.outputs == 1
            and len(values) > 50
            and abs(values.mean() - 0.5) < 1.01 / len(values) + 1e-6
            and abs(values.var() * 12 - 1) < 0.02
        )
        return "share" if even else "probability"
    count = len(values)
    if task.outputs == 1 and low >= 0 and count / 2 <= high <= count and (values * 2 % 1 == 0).all():
        return "rank"
    return "logit" if low < 0 and (task.outputs > 1 or max(-low, high) <= LARGEST_LOGIT) else "score"


@dataclass(frozen=True)
class Scale:
    """Found on the OOF predictions, and applied unchanged to the test predictions."""

    kind: str
    task: Task
    centre: float
    reach: float

    @classmethod
    def of(cls, values: np.ndarray, task: Task) -> "Scale":
        centre = float(values.mean())
        return cls(
            _kind(values, task), task, centre, max(float(values.max()) - centre, centre - float(values.min())) or 1.0
        )

    @property
    def calibrated(self) -> bool:
        return self.kind in ("probability", "logit", "value")

    @property
    def note(self) -> str | None:
        names = {
            "label": "hard 0/1 labels",
            "share": "ranks",
            "rank": "ranks",
            "logit": "logits",
            "score": "scores on a scale of their own",
        }
        return f"Its values were read as {names[self.kind]}." if self.kind in names else None

    def apply(self, values: np.ndarray, count: int) -> np.ndarray:
        """As probabilities or amounts. Ranks are divided by `count`, their own file's length."""
        family = self.task.family
        if self.kind == "rank":
            values = (values - np.nanmean(values)) / count + 0.5 if np.nanmax(values) > 0.9 * count else values / count
        elif self.kind == "logit":
            values = family.inverse(values.T).T
        elif self.kind == "score":
            values = family.inverse(((values - self.centre) / self.reach * 5).T).T
        elif self.kind == "label":
            values = 0.1 + 0.8 * values if self.task.outputs == 1 else values + 0.1
        if self.task.outputs > 1:
            values = values / values.sum(axis=1, keepdims=True)
        return values.astype(self.task.dtype)

    def require_same(self, oof: np.ndarray, test: np.ndarray, label: str) -> None:
        """Test predictions average several models, so they may be narrower, but not elsewhere altogether."""
        kind = _kind(test, self.task)
        alike = (
            {"logit", "score"},
            {"share", "probability"},
            {"label", "probability"} if self.kind == "label" else set(),
        )
        same = (
            kind == self.kind
            or any({kind, self.kind} <= group for group in alike)
            or (len(test) < 20 and self.kind != "probability")
        )
        if same and self.kind != "rank" and len(test) >= 20:
            spread = float(oof.std()) or np.inf
            moved = abs(test.mean() - oof.mean()) > (0.1 if "share" in (kind, self.kind) else 2 * spread)
            same = not moved and (np.isinf(spread) or 0.2 < test.std() / spread < 5)
        if not same:
            raise UserError(
                f"{label} is on another scale than its OOF predictions: {kind}, mean {test.mean():.4g} and sd "
                f"{test.std():.3g}, "
                f"against {self.kind}, mean {oof.mean():.4g} and sd {oof.std():.3g}. Save both the same way."
            )
