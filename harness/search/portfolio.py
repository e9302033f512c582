"""The portfolio that `search` draws on: reading `portfolio.toml`, and fitting it to a table."""

import math
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution

from harness import encoders, models, resamplers
from harness.core.errors import NotApplicable
from harness.dataset.training_data import TrainingData
from harness.models.booster import MOST_ROUNDS, Booster, default_rate
from harness.recipes.candidate import Candidate

ROWS_TIMES_ROUNDS = 3e7  # a booster's first try; a strong signal would keep it learning for thousands of rounds
SLOWER = {"strong_signal": 1.8, "weak_signal": 0.7}  # for a booster that chooses its own rounds
HURRIED_RATE = 0.2  # the most that hurry raises a learning rate to
THINNED_RATIO = 0.3  # of the rare class to what is kept of the other
WITH_FINAL_FIT = 1.2  # times the cost
_READS_TEXT = (encoders.Words, encoders.TextScores)


@dataclass(frozen=True, eq=False)
class Prospect:
    """An entry of the portfolio, fitted to a table."""

    name: str
    candidate: Candidate
    entry: dict[str, Any]
    rows: int
    cells: float  # in millions, times the outputs
    share_of_rounds: float = 1.0  # of those that its entry's cost is for
    share_of_rows: float = 1.0  # that each fit gets

    @property
    def family(self) -> str:
        return self.candidate.label

    @property
    def ideas(self) -> list[str]:
        return self.entry.get("ideas", [])

    def worth(self, traits: set[str]) -> float:
        return self.entry["worth"] * _factor(self.entry.get("more", {}), traits)

    def cost(self, traits: set[str]) -> float:
        """Core-seconds, at the portfolio's reference speed."""
        by_cell = self.entry["cost"] * self.cells
        if self._chooses_its_rounds:
            by_cell *= _factor(SLOWER, traits) * self.share_of_rounds**0.8  # binning takes as long as ever
        by_row = self.entry.get("by_row", 0) + (self.entry.get("text_by_row", 0) if "text" in traits else 0)
        by_size = (by_cell + by_row * self.rows / 10_000) * self.share_of_rows**0.6  # all rows are still encoded
        return (by_size + self.entry.get("start", 0.1)) * (WITH_FINAL_FIT if self.candidate.final_fit else 1)

    @property
    def _chooses_its_rounds(self) -> bool:
        return isinstance(self.candidate.model, Booster) and self.candidate.model.needs_pilot

    def hurried(self) -> "Prospect":
        """A booster in up to twice as large steps, and so in fewer: a little worse, at about half the cost."""
        if not self._chooses_its_rounds or self.share_of_rounds < 1:
            return self
        settings = self.candidate.model.get_params()
        rate = settings.get("learning_rate", default_rate(self.rows))
        faster = min(2 * rate, HURRIED_RATE)
        rounds = round(settings["max_rounds"] * rate / faster)
        candidate = self.candidate.with_params({"model__learning_rate": faster, "model__max_rounds": rounds})
        space = {path: bounds for path, bounds in self.candidate.space.items() if path != "model__learning_rate"}
        return replace(self, candidate=replace(candidate, space=space), share_of_rounds=rate / faster)

    def thinned(self, rare_share: float) -> "Prospect":
        """Trained on the whole rare class, which is that share of the rows, and on a sample of the other.

        Each fold and each candidate draws its own sample, so the stack still learns from all rows.
        """
        if self.candidate.resampler:
            return self
        candidate = replace(self.candidate, resampler=resamplers.Downsample(ratio=THINNED_RATIO))
        return replace(self, candidate=candidate, share_of_rows=rare_share * (1 + 1 / THINNED_RATIO))

    def with_final_fit(self) -> "Prospect":
        """Unless it is built on others: they would all be fitted again for its sake."""
        return self if self.candidate.needs else replace(self, candidate=replace(self.candidate, final_fit=True))


def _factor(factors: dict[str, float], traits: set[str]) -> float:
    return math.prod(factor for trait, factor in factors.items() if trait in traits)


def _part(group: Any, description: dict[str, Any]) -> Any:
    settings = dict(description)
    if "then" in settings:
        settings["then"] = [_part(encoders, inner) for inner in settings["then"]]
    return getattr(group, settings.pop("use"))(**settings)


def _distribution(bounds: list[Any]) -> Any:
    low, high = bounds
    return (IntDistribution if isinstance(low, int) else FloatDistribution)(low, high, log=low > 0 and high / low > 5)


def _candidate(entry: dict[str, Any], spaces: dict[str, Any], data: TrainingData, traits: set[str]) -> Candidate:
    task, model = data.target.task, dict(entry["model"])
    if model["use"] == "Logistic" and task.kind == "regression":
        model["use"] = "Linear"
    if issubclass(getattr(models, model["use"]), Booster) and "n_estimators" not in model:
        rounds = round(ROWS_TIMES_ROUNDS / len(data.frame) / task.outputs, -1)
        model["max_rounds"] = int(np.clip(rounds, 120, MOST_ROUNDS))
    chosen = [_part(encoders, encoder) for encoder in entry.get("encoders", ())]
    if "text" in traits and not any(isinstance(encoder, _READS_TEXT) for encoder in chosen):
        chosen.append(encoders.TextScores())
    space = entry.get("space", spaces.get(model["use"], {}))
    return Candidate(
        _part(models, model),
        chosen,
        _part(resamplers, entry["resampler"]) if "resampler" in entry else None,
        offset=entry.get("offset"),
        space={f"model__{key}": _distribution(bounds) for key, bounds in space.items()},
    )


def prospects(data: TrainingData, traits: set[str]) -> list[Prospect]:
    """Those that suit a table with these traits, and can run here."""
    portfolio = tomllib.loads(Path(__file__).with_name("portfolio.toml").read_text("utf-8"))
    task, found = data.target.task, []
    rows = len(data.frame) * (len(data.folds) + 1) // 6  # costs are given for five folds and a pilot
    cells = rows * (data.frame.shape[1] + 10) * task.outputs / 1e6
    for name, entry in portfolio["candidates"].items():
        if not traits.issuperset(entry.get("needs", ())):
            continue
        candidate = _candidate(entry, portfolio["spaces"], data, traits)
        try:
            candidate.check(task)
        except NotApplicable:
            continue
        if candidate.model.can_weigh() or (data.target.weight is None and data.target.exposure is None):
            found.append(Prospect(name, candidate, entry, rows, cells))
    return found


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
