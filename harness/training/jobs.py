"""What a worker does: one fit, or one pilot, of one candidate."""

import time
import traceback
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.candidate import Candidate
from harness.core.errors import CandidateFailed, NotApplicable, UserError
from harness.core.files import hash_of
from harness.core.folds import split_rows
from harness.core.target import Target
from harness.encoders.pipeline import encode, fit_encoders
from harness.models import Model
from harness.parts import usercode
from harness.parts.matrix import origin_of
from harness.parts.part import Context, State
from harness.resamplers import Bag, repeated
from harness.tables.cells import typed_kinds
from harness.training.data import TrainingData, load_data
from harness.training.features import apply_function, require_row_by_row
from harness.training.fitted import load_fit, model_task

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
    try:
        # BLAS stays on one thread: its sums depend on the count.
        with threadpool_limits(threads, "openmp") if threads > 1 else nullcontext():
            result = _run(load_data(path), path.name, job, threads)
        return result | {
            "seconds": result["seconds"] * threads,
            "core_seconds": (time.perf_counter() - started) * threads,
        }
    except UserError as error:
        raise (NotApplicable if isinstance(error, NotApplicable) else UserError)(str(error)) from None
    except BaseException as error:
        raise CandidateFailed(f"{type(error).__name__}: {error}".strip(), traceback.format_exc()) from None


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


def _for_fitting(target: Target) -> Target:
    rates = target.as_rates()
    if rates.task.loss != "squared_log":
        return rates
    return replace(rates, task=model_task(rates.task, []), y=rates.task.family.link(rates.y))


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
        held_features = encode(candidate.encoders, encoding["states"], frame.take(held)) if len(held) else None
        size = features.nbytes * len(frame) // len(rows)
    return (usercode.dumps(encoding, set()), features, target, held_features, held), size


def _in_bag(
    features: Any, target: Target, bag: Bag, can_weigh: bool, rng: np.random.Generator
) -> tuple[Any, Target, np.ndarray]:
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


def _renumbered(target: Target, present: list[int]) -> Target:
    if target.task.kind == "regression":
        return target
    return replace(target, task=model_task(target.task, present), y=np.searchsorted(present, target.y).astype(np.int8))


def _origin(model: Model, target: Target) -> float:
    """What to take off amounts that lie far from zero: the libraries keep labels in float32."""
    is_linear = target.task.loss in ("squared", "absolute")
    return origin_of(target.y) if is_linear and not model.sees_own_values else 0.0


def _measured_from(origin: float, target: Target) -> Target:
    return replace(target, y=target.y - origin) if origin else target


def _run(data: TrainingData, table: str, job: Job, threads: int) -> State:
    candidate: Candidate = _remembered(("recipe", job.digest), lambda: (usercode.loads(job.recipe), len(job.recipe)))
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
    origin = _origin(model, target)
    target = _measured_from(origin, target)
    started = time.perf_counter()
    if job.pilot:
        held_target = _measured_from(origin, _for_fitting(data.target.take(held)))
        validation = _pilot_validation(held_features, held_target, factors)
        settings = (
            {}
            if one_class or not validation
            else model.pilot((features, _renumbered(target, present)), validation, context)
        )
        return {"settings": settings, "seconds": time.perf_counter() - started}
    state = None if one_class else model.fit(features, _renumbered(target, present), context)
    fit: State = {
        "encoding": encoding,
        "classes": present,
        "factors": factors[present].tolist(),
        "origin": origin,
        "oof": None,
    }
    if len(held):
        fit["oof"] = load_fit(model, state, fit, data.target.task, threads)(held_features).astype(
            data.target.task.dtype
        )
        if fit["oof"].shape != (len(held), data.target.task.outputs) or not np.isfinite(fit["oof"]).all():
            raise ValueError(f"{model.label} predicted NaN, infinity or the wrong shape, {fit['oof'].shape}.")
    return fit | {"seconds": time.perf_counter() - started, "model": usercode.dumps(state, set())}


def _pilot_validation(features: Any, target: Target, factors: np.ndarray) -> tuple[Any, Target] | None:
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
