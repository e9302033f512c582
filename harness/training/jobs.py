"""What a worker does: one fit, or one pilot, of one candidate."""

import sys
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness import usercode
from harness.core.errors import CandidateFailed, NotApplicable, UserError
from harness.core.files import hash_of
from harness.core.folds import split_rows
from harness.core.modules import described
from harness.core.target import Labels
from harness.dataset.training_data import TrainingData, load_data
from harness.encoders.pipeline import encode, fit_encoders
from harness.models.base import Predict
from harness.parts.part import Context, State, own_copy
from harness.recipes.candidate import Candidate
from harness.resamplers import Bag, repeated
from harness.tables.cells import typed_kinds
from harness.training import outside
from harness.training.features import apply_function, require_filled, require_row_by_row
from harness.training.fitted import encoded, load_fit, model_task

PILOT_FOLDS = 5
REMEMBERED_BYTES = 250_000_000


@dataclass(frozen=True)
class Job:
    recipe: bytes
    digest: str  # of the recipe; with fold and bag it seeds the fit
    encoding: str  # candidates that share it share their encoded folds
    columns: list[str]  # of the table, before any features function
    fold: int
    bag: int = 0
    pilot: bool = False
    settings: dict[str, float] = field(default_factory=dict)  # what the pilots chose
    folders: tuple[str, ...] = ()  # of libraries outside site-packages
    command: str | None = None  # set where there is users' code, whose results are kept for this command alone


def seed_of(*pieces: Any) -> int:
    return int(hash_of(*pieces)[:7], 16)


def training_rows(data: TrainingData, rows: np.ndarray) -> np.ndarray:
    return rows if data.target.weight is None else rows[data.target.weight[rows] > 0]


def bags_of(candidate: Candidate, y: np.ndarray, seed: int) -> list[Bag]:
    rng = np.random.default_rng(seed)
    return [
        bag
        for _ in range(candidate.seeds)
        for bag in (candidate.resampler.plan(y, rng) if candidate.resampler else [Bag()])
    ]


def run_job(path: Path, job: Job, threads: int) -> State:
    """Errors cross back as ours alone, since a user's exception class may not exist on the other side."""
    from threadpoolctl import threadpool_limits

    started = time.perf_counter()
    sys.path += [folder for folder in job.folders if folder not in sys.path]
    try:
        data = load_data(path)
        place = f"{path.name} {job.command}"
        candidate = _remembered((place, job.digest), lambda: (usercode.loads(job.recipe), len(job.recipe)))
        opened = _remembered((place, job.encoding, "files"), lambda: ({}, 0))
        np.random.seed(seed_of(data.seed, job.digest, job.fold, job.bag))  # for code that draws from numpy's own
        # BLAS stays on one thread: its sums depend on the count.
        with (
            threadpool_limits(threads, "openmp") if threads > 1 else nullcontext(),
            outside.watching(opened) if job.command else nullcontext(),
            candidate.configured(),
        ):
            result = _run(candidate, data, place, job, threads)
        if job.command:
            result["outside"] = result.get("outside", {}) | {"files": outside.files_read(opened)}
        return result | {
            "seconds": result["seconds"] * threads,
            "core_seconds": (time.perf_counter() - started) * threads,
        }
    except UserError as error:
        raise (NotApplicable if isinstance(error, NotApplicable) else UserError)(str(error)) from None
    except BaseException as error:
        raise CandidateFailed(described(error), traceback.format_exc()) from None


_memory: OrderedDict[tuple[Any, ...], tuple[Any, int]] = OrderedDict()


def _remembered(key: tuple[Any, ...], make: Callable[[], tuple[Any, int]]) -> Any:
    """Keeps the latest results, with their sizes in bytes, for the next bag or candidate."""
    if key not in _memory:
        while sum(size for _, size in _memory.values()) > REMEMBERED_BYTES or len(_memory) > 100:
            _memory.popitem(last=False)
        _memory[key] = make()
    _memory.move_to_end(key)
    return _memory[key][0]


def _columns(candidate: Candidate, data: TrainingData, names: list[str]) -> tuple[pd.DataFrame, int]:
    frame = data.frame[names]
    if candidate.features is None:
        return frame, 0
    merges = any(data.schema[name].merges for name in names)
    made = apply_function(candidate.features, frame, merges=merges)
    made = made[candidate.choose(list(made))]
    require_filled(made, frame)
    require_row_by_row(candidate.features, frame, made, merges)
    return made, int(made.memory_usage().sum())


def _split(data: TrainingData, job: Job) -> tuple[np.ndarray, np.ndarray]:
    if not job.pilot:
        return data.folds.training(job.fold), data.folds.validation(job.fold)
    # With time, each fold has its own pilot on its own past. Otherwise `fold` numbers the inner split.
    rows = data.folds.training(job.fold) if data.folds.by_time else np.arange(len(data.target))
    inner = split_rows(data.target.take(rows), PILOT_FOLDS, seed_of(data.seed, "pilot"))
    if len(inner) == 0:  # one moment in time can't be split by time
        inner = split_rows(replace(data.target.take(rows), time=None), PILOT_FOLDS, data.seed)
    chosen = len(inner) - 1 if data.folds.by_time else job.fold % len(inner)
    return rows[inner.training(chosen)], rows[inner.validation(chosen)]


def _for_fitting(target: Labels) -> Labels:
    rates = target.as_rates()
    if rates.task.loss != "squared_log":
        return rates
    return replace(rates, task=model_task(rates.task, []), y=rates.task.loss_function.link(rates.y))


def _encode_fold(
    candidate: Candidate, data: TrainingData, frame: pd.DataFrame, job: Job, threads: int
) -> tuple[Any, int]:
    rows, held = _split(data, job)
    rows = training_rows(data, rows)
    target = _for_fitting(data.target.take(rows))
    encoding: State = {"kinds": typed_kinds(frame), "states": None}
    if candidate.raw:
        features, held_features, size = frame.take(rows), frame.take(held), int(frame.memory_usage().sum())
    else:
        context = Context(seed_of(data.seed, job.fold, job.pilot), threads)
        encoding["states"], features = fit_encoders(
            candidate.encoders, frame.take(rows), target, context, candidate.model.min_count
        )
        if not candidate.keeps_table_order(list(frame)):
            features = replace(features, columns=())
        held_features = encode(candidate.encoders, encoding["states"], frame.take(held)) if len(held) else None
        size = features.nbytes * len(frame) // len(rows)
    return (usercode.dumps(encoding, set()), features, target, held_features, held), size


def _in_bag(
    features: Any, target: Labels, bag: Bag, can_weigh: bool, rng: np.random.Generator
) -> tuple[Any, Labels, np.ndarray]:
    """The bag's rows, and by what factor it multiplies each class's weight."""
    rows, weights = bag.rows, bag.weights
    if weights is not None and not can_weigh:  # repeating rows comes to the same
        picks = repeated(weights / weights.min(), rng)
        rows, weights = picks if rows is None else rows[picks], None
    taken = target if rows is None else target.take(rows)
    if weights is not None:
        taken = replace(taken, weight=weights if taken.weight is None else weights * taken.weight)
    factors = np.ones(1)
    if target.task.kind != "regression":
        before, after = (np.bincount(one.y, one.weight, len(target.task.classes)) for one in (target, taken))
        factors = after / np.maximum(before, 1e-300)
    return features if rows is None else features.take(rows), taken.as_rates(), factors


def _renumbered(target: Labels, present: list[int]) -> Labels:
    if target.task.kind == "regression":
        return target
    return replace(target, task=model_task(target.task, present), y=np.searchsorted(present, target.y).astype(np.int8))


def _in_scale(target: Labels, origin: float, unit: float) -> Labels:
    return target if (origin, unit) == (0, 1) else replace(target, y=(target.y - origin) / unit)


def _run(candidate: Candidate, data: TrainingData, table: str, job: Job, threads: int) -> State:
    model = candidate.model.replace(**job.settings) if job.settings else candidate.model
    if not model.can_weigh() and (data.target.weight is not None or data.target.exposure is not None):
        raise NotApplicable(f"{model.label} can't take row weights or exposure, and this workspace has them.")
    frame = _remembered((table, job.encoding), lambda: _columns(candidate, data, job.columns))
    encoding, features, target, held_features, held = _remembered(
        (table, job.encoding, job.fold, job.pilot), lambda: _encode_fold(candidate, data, frame, job, threads)
    )
    plan = (table, job.digest, job.fold, job.pilot)
    bags = _remembered(
        plan, lambda: (bags_of(candidate, target.y, seed_of(data.seed, job.digest, job.fold)), 16 * len(target))
    )
    context = Context(seed_of(data.seed, job.digest, job.fold, job.bag, job.pilot), threads)
    features, target, factors = _in_bag(features, target, bags[job.bag], model.can_weigh(), context.rng)
    present = np.flatnonzero(factors).tolist()
    one_class = target.task.kind != "regression" and len(present) < 2
    target = _renumbered(target, present)
    origin, unit = model.label_scale(target)
    training = own_copy(model, (features, _in_scale(target, origin, unit)))
    started = time.perf_counter()
    if job.pilot:
        held_target = _in_scale(_for_fitting(data.target.take(held)), origin, unit)
        validation = own_copy(model, _pilot_validation(held_features, held_target, factors))
        settings = {} if one_class or not validation else model.pilot(training, validation, context)
        return {"settings": settings, "seconds": time.perf_counter() - started}
    state = None if one_class else model.fit(*training, context)
    fit: State = {"encoding": encoding, "classes": present, "factors": factors[present].tolist(), "oof": None}
    fit |= {"origin": origin, "unit": unit}
    predict = load_fit(model, state, fit, data.target.task, threads) if len(held) or job.command else None
    if predict and len(held):
        fit["oof"] = predict(own_copy(model, held_features)).astype(data.target.task.dtype)
    fit["seconds"] = time.perf_counter() - started
    if predict and job.command and job.bag == 0:
        fit |= _probe(candidate, data, table, job, usercode.loads(encoding), predict)
    return fit | {"model": usercode.dumps(state, set())}


def _probe(candidate: Candidate, data: TrainingData, table: str, job: Job, encoding: State, predict: Predict) -> State:
    """Made-up rows with what the user's code gives for them. Code that fails on them, or varies, leaves no record."""
    merges = any(data.schema[name].merges for name in job.columns)

    def make() -> tuple[tuple[pd.DataFrame, pd.DataFrame], int]:
        rows = outside.typed(outside.stored(outside.probe_rows(data.frame[job.columns])))
        made = (
            apply_function(candidate.features, rows, encoding["kinds"], merges)
            if candidate.features
            else rows[list(encoding["kinds"])]
        )
        return (rows, made), 2 * int(rows.memory_usage().sum())

    found: State = {}
    with suppress(Exception):
        rows, made = _remembered((table, job.encoding, "probe"), make)
        first = made[: outside.PREDICTED_ROWS]
        kept = {"rows": rows, "made": made} if candidate.features else {"rows": rows[: outside.PREDICTED_ROWS]}
        found["outside"] = {name: outside.stored(frame) for name, frame in kept.items()}
        once, again = (predict(encoded(candidate, encoding, first)) for _ in range(2))
        found["probe"] = once if np.array_equal(once, again) else None
    return found


def _pilot_validation(features: Any, target: Labels, factors: np.ndarray) -> tuple[Any, Labels] | None:
    """Validation rows weighted as the bag is, so that the loss is the one that the model is fitting."""
    weight = np.ones(len(target)) if target.weight is None else target.weight
    if target.task.kind != "regression":
        weight = weight * factors[target.y]
    if not weight.any():
        return None
    rows = None if weight.all() else np.flatnonzero(weight)
    target = replace(target, weight=None if np.ptp(weight) == 0 else weight / weight.mean())
    target = target if rows is None else target.take(rows)
    return features.take(rows), _renumbered(target, np.flatnonzero(factors).tolist())
