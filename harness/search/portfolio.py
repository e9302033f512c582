"""The portfolio that `search` draws on: reading `portfolio.toml`, and fitting it to a table."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution

from harness import encoders, models, resamplers
from harness.core.errors import NotApplicable
from harness.dataset.training_data import TrainingData
from harness.models.booster import MOST_ROUNDS, Booster
from harness.recipes.candidate import Candidate

MANY_LEVELS, MANY_ROWS = 30, 120_000
ROWS_TIMES_ROUNDS = 3e7  # a booster's first try; a strong signal would keep it learning for thousands of rounds


@dataclass(frozen=True)
class Prospect:
    name: str
    candidate: Candidate
    worth: float
    cost: float  # core-seconds on this table, at the portfolio's reference speed


def traits(data: TrainingData) -> set[str]:
    """What the portfolio's conditions may ask about. Labels count only through their balance."""
    frame, target = data.frame, data.target
    levels = [len(frame[name].cat.categories) for name in frame if frame[name].dtype == "category"]
    numbers = frame.shape[1] - len(levels)
    rare = target.task.kind == "binary" and min(target.y.mean(), 1 - target.y.mean()) < 0.15
    found = {
        "many_rows": len(frame) > MANY_ROWS,
        "numbers": numbers > 0,
        "categories": len(levels) > 0,
        "many_levels": any(count > MANY_LEVELS for count in levels),
        "mostly_many_levels": sum(count > MANY_LEVELS for count in levels) > frame.shape[1] / 3,
        "rare_class": rare,
        "amounts": target.task.kind == "regression",
    }
    return {name if holds else f"no_{name}" for name, holds in found.items()}


def _part(group: Any, description: dict[str, Any]) -> Any:
    settings = dict(description)
    if "then" in settings:
        settings["then"] = [_part(encoders, inner) for inner in settings["then"]]
    return getattr(group, settings.pop("use"))(**settings)


def _distribution(bounds: list[Any]) -> Any:
    low, high = bounds
    return (IntDistribution if isinstance(low, int) else FloatDistribution)(low, high, log=low > 0 and high / low > 5)


def prospects(data: TrainingData) -> list[Prospect]:
    """Those that apply, by expected gain per second."""
    portfolio = tomllib.loads(Path(__file__).with_name("portfolio.toml").read_text("utf-8"))
    present, task, found = traits(data), data.target.task, []
    cells = len(data.frame) * (data.frame.shape[1] + 10) * task.outputs * (len(data.folds) + 1) / 6e6
    rounds = int(np.clip(round(ROWS_TIMES_ROUNDS / len(data.frame) / task.outputs, -1), 120, MOST_ROUNDS))
    for name, entry in portfolio["candidates"].items():
        if not present.issuperset(entry.get("needs", ())):
            continue
        model = dict(entry["model"])
        model["use"] = "Linear" if model["use"] == "Logistic" and task.kind == "regression" else model["use"]
        model |= {"max_rounds": rounds} if issubclass(getattr(models, model["use"]), Booster) else {}
        candidate = Candidate(
            _part(models, model),
            [_part(encoders, encoder) for encoder in entry.get("encoders", ())],
            _part(resamplers, entry["resampler"]) if "resampler" in entry else None,
            space={
                f"model__{key}": _distribution(bounds)
                for key, bounds in portfolio["spaces"].get(model["use"], {}).items()
            },
        )
        try:
            candidate.check(task)
        except NotApplicable:
            continue
        worth = entry["worth"] * np.prod(
            [factor for trait, factor in entry.get("more", {}).items() if trait in present]
        )
        found.append(Prospect(name, candidate, float(worth), entry["cost"] * cells + entry.get("start", 0.1)))
    return sorted(found, key=lambda prospect: -prospect.worth / prospect.cost)


def variation(prospect: Prospect, number: int, rng: np.random.Generator) -> Candidate:
    """The prospect's candidate with settings drawn from its space. Each further one may boost for longer."""
    rounds = getattr(prospect.candidate.model, "max_rounds", None)
    settings: dict[str, float] = {"model__max_rounds": min(rounds * number, MOST_ROUNDS)} if rounds else {}
    for path, bounds in prospect.candidate.space.items():
        value = (
            np.exp(rng.uniform(np.log(bounds.low), np.log(bounds.high)))
            if bounds.log
            else rng.uniform(bounds.low, bounds.high)
        )
        settings[path] = round(value) if isinstance(bounds, IntDistribution) else float(f"{value:.2g}")
    return prospect.candidate.with_params(settings)
