"""What a predictions file's columns mean: which belong to one model, and on what scale they are."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.errors import UserError, examples
from harness.core.target import Labels, Task
from harness.importing import units
from harness.tables.cells import NUMBER
from harness.tables.schema import Column, kind_of
from harness.tables.values import Reader

LARGEST_LOGIT = 16  # beyond it float32 probabilities tie at 1
SCALES = {"classes": ("probability", "logit", "rank", "score"), "amounts": ("rate", "amount")}


def find_models(frame: pd.DataFrame, reader: Reader, task: Task, label: str) -> dict[str, list[str]]:
    """Each model's columns: one, or for several classes one per class, in the workspace's order."""
    head = frame.head(1000)
    numeric = [name for name, cells in head.items() if kind_of(cells, has_types=False) == NUMBER]
    if len(numeric) < frame.shape[1] or not numeric:
        others = examples(name for name in frame if name not in numeric)
        raise UserError(
            f"{label} must hold numbers for each model"
            + (f", and {others} isn't that. If it is the id, init with --id." if others else ".")
        )
    if task.kind == "regression":
        return {name: [name] for name in numeric}
    sums = sum(reader.read(head, Column(name, NUMBER)) for name in numeric)
    one_model = len(numeric) == len(task.classes) and (
        task.outputs > 1 or np.nanmax(np.abs(sums - 1), initial=0) < 2e-3
    )
    by_class = _by_class(numeric, task.classes) or _by_class(numeric, tuple(map(str, range(len(task.classes)))))
    if task.kind == "binary":
        return {
            name: [name]
            for name in ([next(iter(by_class.values()))[1] if by_class else numeric[1]] if one_model else numeric)
        }
    if not by_class and not one_model:
        raise UserError(f"{label} needs one column per class for each model, named after {examples(task.classes, 8)}.")
    if not by_class:
        raise UserError(
            f"It isn't clear which class each column of {label} is for. Name them after {examples(task.classes, 8)}."
        )
    return by_class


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
    """The scale that the values show by themselves; "unclear" where they are a little outside 0 to 1."""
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
    if low > -0.05 and high < 1.05 and np.mean((values < -1e-3) | (values > 1 + 1e-3)) <= 0.01 and values.mean() > 0:
        return "probability"  # but for rounding, or a blend's negative weight
    if task.outputs > 1 and low > -0.5 and np.abs(values.sum(axis=1) - 1).max() < 0.01:
        return "probability"
    if low > -1 and high < 2:
        return "unclear"
    if task.outputs == 1 and low >= 0 and count / 2 <= high <= count and (values * 2 % 1 == 0).all():
        return "rank"
    return "logit" if low < 0 and (task.outputs > 1 or max(-low, high) <= LARGEST_LOGIT) else "score"


def _by_totals(values: np.ndarray, target: Labels, label: str) -> str:
    """Probabilities or logits, if the classes' shares bear out one reading and not the other."""
    shares = np.average(target.indicators(), axis=1, weights=target.weight)
    readings = {"probability": values.T, "logit": target.task.loss_function.inverse(values.T)}
    misses = {
        kind: np.abs(np.average(reading, axis=1, weights=target.weight) - shares).max()
        for kind, reading in readings.items()
    }
    best, other = sorted(misses, key=lambda kind: misses[kind])
    noise = 2 * np.sqrt(shares * (1 - shares) / len(target)).max()
    if misses[best] < 0.02 + noise and misses[other] > misses[best] + 0.05 + noise:
        return best
    raise UserError(
        f"{label} holds values from {values.min():.3g} to {values.max():.3g}, which could be probabilities, logits or "
        "scores of their own. Say which with --scale probability, logit or score."
    )


def _declared(scale: str, values: np.ndarray, target: Labels, label: str) -> str:
    fitting = SCALES["classes" if target.task.classes else "amounts"]
    if scale not in fitting or (scale == "rate" and target.exposure is None):
        choices = fitting if target.task.classes or target.exposure is not None else ("amount",)
        raise UserError(f"In this workspace --scale is one of {examples(choices, 4)}, not {scale!r}.")
    if scale == "probability" and np.mean((values >= 0) & (values <= 1)) < 0.5:
        raise UserError(f"{label} can't hold probabilities: most of its values are outside 0 to 1.")
    if scale == "rank" and (values.min() < 0 or values.max() > len(values) or target.task.outputs > 1):
        raise UserError(f"{label} can't hold ranks of a binary task, from 0 to {len(values):,}. Try --scale score.")
    return "share" if scale == "rank" and values.max() <= 1 else "value" if scale == "amount" else scale


@dataclass(frozen=True)
class Scale:
    """Found on the OOF predictions, and applied unchanged to the test predictions."""

    kind: str
    task: Task
    centre: float
    reach: float

    @classmethod
    def of(cls, values: np.ndarray, target: Labels, declared: str | None, label: str) -> "Scale":
        """The scale of the `target` rows' predictions. Where the evidence is thin, it must be `declared`."""
        kind = _declared(declared, values, target, label) if declared else _kind(values, target.task)
        if kind == "unclear":
            kind = _by_totals(values, target, label)
        if target.exposure is not None and not declared and units.are_rates(values[:, 0], target, label):
            kind = "rate"
        centre = float(values.mean())
        reach = max(float(values.max()) - centre, centre - float(values.min()))
        return cls(kind, target.task, centre, reach or 1.0)

    @property
    def calibrated(self) -> bool:
        return self.kind in ("probability", "logit", "value", "rate")

    @property
    def note(self) -> str | None:
        names = {
            "label": "hard 0/1 labels",
            "share": "ranks",
            "rank": "ranks",
            "logit": "logits",
            "rate": "rates per unit of exposure",
            "score": "scores on a scale of their own",
        }
        return f"Its values were read as {names[self.kind]}." if self.kind in names else None

    def apply(self, values: np.ndarray, count: int) -> np.ndarray:
        """As probabilities or amounts. Ranks are divided by `count`, their own file's length."""
        loss = self.task.loss_function
        if self.kind == "rank":
            values = (values - np.nanmean(values)) / count + 0.5 if np.nanmax(values) > 0.9 * count else values / count
        elif self.kind == "logit":
            values = loss.inverse(values.T).T
        elif self.kind == "score":
            values = loss.inverse(((values - self.centre) / self.reach * 5).T).T
        elif self.kind == "probability":
            values = np.clip(values, 0, 1)
        elif self.kind == "label":
            values = 0.1 + 0.8 * values if self.task.outputs == 1 else values + 0.1
        if self.task.outputs > 1:
            values = values / values.sum(axis=1, keepdims=True)
        return values.astype(self.task.dtype)

    def require_same(self, oof: np.ndarray, test: np.ndarray, label: str) -> None:
        """Test predictions average several models, so they may be narrower, but not elsewhere altogether."""
        kind = _kind(test, self.task)
        alike = (
            {"logit", "score", "unclear"},
            {"probability", "unclear"},
            {"value", "rate"},
            {"share", "probability"},
            {"label", "probability"} if self.kind == "label" else set(),
        )
        same = (
            kind in (self.kind, _kind(oof, self.task))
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
