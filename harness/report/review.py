"""Everything that the report shows, gathered once from the record."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from harness.core.errors import UserError
from harness.core.ordering import Ordering
from harness.core.results import Attempt, StackVersion, Status
from harness.core.target import Labels, per_exposure
from harness.session import Session
from harness.vetting.pool import assessed

MOST_IN_HEAT_MAP = 40
MOST_CLASS_CURVES = 6
SOURCES = ("family", "encoding", "resampler")


@dataclass(frozen=True)
class Curves:
    """Calibration and Lorenz curves of one output."""

    label: str
    predicted: np.ndarray  # means in bins of equal weight
    observed: np.ndarray
    rows_share: np.ndarray  # from the highest prediction down
    amount_share: np.ndarray


@dataclass(frozen=True)
class Review:
    target: str
    rows: int
    binary: bool
    sign: int  # 1 where a higher score is better
    status: Status
    versions: list[StackVersion]
    judged: list[Attempt]
    with_stack: dict[str, float]  # each candidate's Spearman correlation with today's stack
    correlated: list[str]  # the heat map's candidates
    correlations: np.ndarray
    curves: list[Curves]

    @property
    def members(self) -> set[str]:
        return {member.name for member in self.status.members}

    def gains_by(self, source: str) -> dict[str, list[Attempt]]:
        """The first member is left out: its gain is over a constant, and would dwarf the rest."""
        groups = defaultdict(list)
        for attempt in self.judged:
            if getattr(attempt, source) and attempt.stack_before is not None:
                groups[getattr(attempt, source)].append(attempt)
        return dict(sorted(groups.items(), key=lambda group: -max(attempt.gain for attempt in group[1])))


def review(session: Session) -> Review:
    history = session.ledger.history()
    status = replace(session.stacks.status(), stack=assessed(session, history))
    judged = [attempt for attempt in status.attempts if attempt.verdict and session.artifacts.is_whole(attempt)]
    if not judged:
        raise UserError("There is nothing to report yet. Vet a candidate first.")
    problem, stack = session.stacks.problem, session.stacks.load(history.stack, history)
    members, sign = {member.name for member in status.members}, session.tables.scoring_metric.sign
    columns = [session.stacks.column(attempt) for attempt in judged]
    ranks = dict(zip((attempt.candidate for attempt in judged), problem.map(lambda column: column.ranks, columns)))
    shown = sorted(judged, key=lambda attempt: (attempt.candidate not in members, -sign * attempt.score))
    names = [attempt.candidate for attempt in shown[:MOST_IN_HEAT_MAP]]
    stacked = np.array([ranks[name] for name in names])
    curves = []
    if members:
        predicted = problem.in_row_order(stack.eta)
        scored = np.flatnonzero(~np.isnan(predicted[:, 0]))
        curves = _curves(session.tables.data.target.take(scored), predicted[scored])
    return Review(
        session.config.target,
        len(session.tables.data.target),
        problem.task.kind == "binary",
        sign,
        status,
        history.stacks[1:],
        judged,
        {name: float(own @ stack.ranks) for name, own in ranks.items()} if members else {},
        names,
        np.clip(stacked @ stacked.T, -1, 1),
        curves,
    )


def _curves(target: Labels, predicted: np.ndarray) -> list[Curves]:
    rates, predicted = target.as_rates(), per_exposure(predicted, target.exposure)
    weight = np.ones(len(target)) if rates.weight is None else rates.weight
    labels = rates.indicators().astype(np.float64)
    curves = []
    for output in np.argsort(-labels.sum(axis=1))[:MOST_CLASS_CURVES]:
        order = Ordering(-predicted[:, output]).order
        mass, y, values = weight[order], labels[output][order], predicted[order, output]
        share = np.cumsum(mass) / mass.sum()
        bins = np.minimum(share * (count := 20 if len(y) > 20_000 else 10), count - 1).astype(int)
        total = np.bincount(bins, mass)
        means = [np.bincount(bins, mass * column)[total > 0] / total[total > 0] for column in (values, y)]
        amounts = mass * (y - min(y.min(), 0))
        points = np.linspace(0, len(y) - 1, 200).astype(int)
        found = np.cumsum(amounts)[points] / (amounts.sum() or 1)
        label = target.task.classes[output] if target.task.outputs > 1 else "stack"
        curves.append(Curves(label, means[0], means[1], np.append(0, share[points]), np.append(0, found)))
    return curves
