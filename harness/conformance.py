"""The checks that every model, encoder and resampler must pass."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness import models, usercode
from harness.core.errors import NotApplicable
from harness.core.metrics import gini
from harness.core.target import Labels, Task
from harness.encoders import Encoder
from harness.encoders.pipeline import fit_encoders
from harness.parts.part import Context
from harness.prediction.node import Batch
from harness.prediction.trained import Trained
from harness.recipes.candidate import Candidate
from harness.resamplers import Resampler
from harness.session import Session
from harness.workflows.init import init

ROWS = 1500
TASKS = ("binary", "multiclass", "regression")


def check_part(part: Any, tasks: Sequence[str] = TASKS) -> None:
    """Tries a model, an encoder or a resampler on made-up untidy tables, and raises AssertionError at its first fault.

    On each of `tasks` that it takes, it must learn a signal, at the right level, and nothing from shuffled labels;
    repeat; and predict a row alone as it does in a batch, unseen and missing values too. An encoder must also keep a
    row's own label out of its encoding, and keep order where it says so. It takes some seconds.

    Args:
        part: The model, encoder or resampler, with its settings. A scikit-learn estimator or transformer will do too.
        tasks: The kinds of task to try it on. It must take at least one.
    """
    candidate, tried = _around(part), 0
    for task in tasks:
        try:
            _check_task(candidate, task, thorough=not tried)
            tried += 1
        except NotApplicable:
            continue
    _require(tried > 0, f"it applies to none of the tasks {', '.join(tasks)}")
    if isinstance(part, Encoder):
        _check_own_labels(part)
        _check_order(part)


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(f"The part fails a check: {fault}.")


def _around(part: Any) -> Candidate:
    if isinstance(part, Resampler):
        return Candidate(models.Logistic(C=1.0), resampler=part, seeds=2)
    if hasattr(part, "transform") and not hasattr(part, "predict"):
        return Candidate(models.LightGBM(n_estimators=40, learning_rate=0.1), [part])
    return Candidate(part)


def untidy_table(task: str, seed: int = 0) -> pd.DataFrame:
    """A signal in numbers and a category, beside constant, empty, huge and unique columns."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, ROWS)).round(4)
    city = rng.integers(8, size=ROWS)
    signal = 1.2 * a + 1.5 * np.sign(b) * np.sign(c) + np.linspace(-1.2, 1.2, 8)[city] + rng.logistic(size=ROWS)
    labels = {"binary": signal > 1.2, "multiclass": np.digitize(signal, [-1, 1.5]), "regression": 20 + signal}[task]
    untidy = {"constant": 1, "empty": np.nan, "huge": np.where(a > 2, np.inf, b * 1e200)}
    texts = {"city": [f"city {code}" for code in city], "text": [f"row {seed}-{row}!" for row in range(ROWS)]}
    return pd.DataFrame(
        {"a": a, "b": b, "c": np.where(rng.random(ROWS) < 0.05, np.nan, c), **texts, **untidy, "y": labels}
    )


def _signal(target: Labels, predicted: np.ndarray) -> float:
    """Gini, for several classes of the last against the rest."""
    if target.task.kind == "multiclass":
        target = Labels(Task("binary"), target.indicators()[-1].astype(np.int8))
    return gini(target, predicted[:, -1:])[0]


def _check_task(candidate: Candidate, task: str, thorough: bool) -> None:
    table = untidy_table(task)
    with tempfile.TemporaryDirectory() as folder, _session(Path(folder), table) as session:
        training, target = session.workshop.cross_validation(candidate), session.tables.data.target
        oof = training.predictions().oof
        _require(_signal(target, oof) > 0.3, f"it learns too little of a plain {task} signal")
        level = np.abs(oof.mean(axis=0) - target.indicators().mean(axis=1)).max()
        _require(level < 0.12 * target.indicators().std(), f"its mean {task} prediction is {level:.3f} off")
        _check_new_rows(replace(Trained.of(training), groups=training.models()), session.tables.data.frame)
        if thorough:
            session.cache.trim(0)
            _require(
                np.array_equal(session.workshop.cross_validation(candidate).predictions().oof, oof),
                "it doesn't repeat: draw from context.rng or context.seed",
            )
    if thorough:
        shuffled = table.assign(y=np.random.default_rng(0).permutation(table["y"]))
        with tempfile.TemporaryDirectory() as folder, _session(Path(folder), shuffled) as session:
            found = _signal(session.tables.data.target, session.workshop.cross_validation(candidate).predictions().oof)
            _require(abs(found) < 0.13, f"it reaches a gini of {found:.2f} on shuffled labels")


def _session(folder: Path, table: pd.DataFrame) -> Session:
    init(folder.resolve(), table, False, {"target": "y", "folds": 2})
    return Session(folder.resolve())


def _check_new_rows(trained: Trained, frame: pd.DataFrame) -> None:
    """The fits come from other processes, so this also shows that their state holds all they need."""
    rows = frame[:60].assign(a=frame["a"][:60].mask(np.arange(60) == 0))
    rows["city"] = pd.Categorical(["Atlantis", "Atlantis", None, *frame["city"][3:60]])

    trained.load()

    def predict(some: pd.DataFrame) -> np.ndarray:
        return trained.predict(Batch(some.reset_index(drop=True), inputs=()))

    together = predict(rows)
    _require(np.isfinite(together).all(), "it predicts NaN for an unseen level or a newly missing value")
    alone = np.concatenate([predict(rows[row : row + 1]) for row in range(4)])
    _require(np.allclose(alone, together[:4], rtol=1e-5, atol=1e-6), "a row's prediction depends on the other rows")


def _check_own_labels(encoder: Encoder) -> None:
    rng = np.random.default_rng(0)
    codes = {
        name: pd.Categorical(rng.integers(levels, size=3000).astype(str))
        for name, levels in (("many", 800), ("few", 30))
    }
    frame = pd.DataFrame(codes | {"a": rng.random(3000)}).rename(columns={"many": "city", "few": "text"})
    target = Labels(Task("binary", ("0", "1")), (rng.random(3000) < 0.3).astype(np.int8))
    matrix = fit_encoders([usercode.loads(usercode.dumps(encoder))], frame, target, Context(), 1)[1]
    leak = max(
        (abs(gini(target, np.nan_to_num(column)[:, None])[0]) for column in [*matrix.numbers, *matrix.codes]), default=0
    )
    _require(leak < 0.1, "a training row's encoding tells its own label: encode it from the other folds of split_rows")


def _check_order(encoder: Encoder) -> None:
    """Monotone constraints trust a feature's `keeps_order`."""
    table = untidy_table("binary").sort_values("a", ignore_index=True)
    frame = table[["a", "b", "c", "city", "text"]].astype({"city": "category", "text": "category"})
    target = Labels(Task("binary", ("0", "1")), table["y"].to_numpy(np.int8))
    matrix = fit_encoders([usercode.loads(usercode.dumps(encoder))], frame, target, Context(), 1)[1]
    for feature, column in zip(matrix.features, matrix.numbers):
        if feature.keeps_order and feature.sources == ("a",):
            _require(not (np.diff(column) < 0).any(), f"{feature.name} falls as its source rises, yet it keeps_order")
