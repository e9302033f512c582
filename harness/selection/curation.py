"""Choosing a stack from a whole pool, and scoring a selection without flattering it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harness.core.limits import MOST
from harness.core.results import Assessment
from harness.selection.judge import Hearing, has_signal
from harness.selection.newton import Design
from harness.selection.problem import OofColumn, Problem
from harness.selection.scoring import Score
from harness.selection.stack import Stack, project, regularized

NEGLIGIBLE = 0.5  # a change in the fit of this chi-square is well within its own noise
CLEAR = 4.0  # and one of this is beyond it


def curate(
    problem: Problem,
    pool: Sequence[OofColumn],
    max_members: int | None = None,
    non_negative: bool = False,
    tries: int = 1,
) -> Stack:
    """Fits the whole pool, then drops members one by one while the rest reproduce that fit.

    The result is empty unless some candidate beats a constant by more than the luck of `tries` would.
    """
    columns = sorted((column for column in pool if column.spread > 0), key=lambda column: column.name)
    if not any(has_signal(problem, column, max(tries, len(columns))) for column in columns):
        return Stack(problem, non_negative=non_negative)
    most = min(max_members or len(columns), MOST["members"])
    whole = Stack(problem, columns, non_negative=non_negative)
    if non_negative:
        return _drop_smallest(whole, most)
    members = [columns[place] for place in _reproducing(whole, most)]
    return whole.rearranged(members, [column for column in columns if column not in members], whole.penalty)


def _reproducing(whole: Stack, most: int) -> list[int]:
    """The places of the members that are left, largest weight first."""
    first, fit = whole.design.intercepts, whole.fitted.point
    gram = whole.fitted.hessian[whole.problem.folds].sum(axis=0)
    dispersion = _dispersion(whole)

    def costs_of_dropping(kept: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(regularized(gram[np.ix_(kept, kept)]))
        return (project(fit, gram, kept) ** 2 / inverse.diagonal())[first:] / dispersion

    kept, lost = np.arange(len(fit)), 0.0
    while len(costs := costs_of_dropping(kept)) > 1 and (len(costs) > most or lost + costs.min() <= NEGLIGIBLE):
        lost += costs.min()
        kept = np.delete(kept, first + costs.argmin())
    # An early drop can be regretted: the mean of two members is redundant until only one of the three may stay.
    for dropped in np.tile(np.setdiff1d(np.arange(len(fit)), kept), 2):
        if dropped not in kept and (costs := costs_of_dropping(np.append(kept, dropped))).min() < costs[-1] - CLEAR:
            kept = np.append(np.delete(kept, first + costs.argmin()), dropped)
    return (kept[first:][np.argsort(-project(fit, gram, kept)[first:], kind="stable")] - first).tolist()


def _dispersion(ensemble: Stack) -> float:
    """What turns a change in loss into a chi-square: 1 for classes, the error variance for amounts."""
    problem = ensemble.problem
    if problem.task.kind != "regression":
        return 1.0
    eta = ensemble.design.predict([ensemble.fitted.point] * len(problem.folds))
    slope = problem.loss.slope(eta, problem.response)[0] * (1 if problem.weight is None else problem.weight)
    squares = sum(float(np.square(slope[problem.spans[fold]]).sum()) for fold in problem.folds)
    return max(squares / ensemble.fitted.hessian[problem.folds, 0, 0].sum(), 1e-12)


def _drop_smallest(ensemble: Stack, most: int) -> Stack:
    """Projection can't promise signs, so non-negative stacks are refitted after each drop."""
    while True:
        weights = ensemble.coefficients[ensemble.design.intercepts :]
        order = [place for place in np.argsort(-weights, kind="stable") if weights[place] > 1e-9]
        if len(order) == len(weights) <= most:
            return ensemble
        kept = order if len(order) < len(weights) else order[:-1]
        ensemble = ensemble.rearranged([ensemble.members[place] for place in kept], (), ensemble.penalty)


class Arrival(NamedTuple):
    """A candidate, with the terms that it was judged on."""

    column: OofColumn
    margin: float = 1.0
    tries: int = 1


def vet_in_turn(stack: Stack, arrivals: Sequence[Arrival]) -> Stack:
    """The stack that `judge` would build from these candidates in this order, without its figures."""
    for arrival in arrivals:
        if arrival.column not in stack.members:
            hearing = Hearing(stack, *arrival)
            if hearing.is_accepted:
                stack = hearing.after.retuned()
    return stack


def without(stack: Stack, member: OofColumn, penalty: float | None) -> Stack:
    others = [other for other in stack.members if other is not member]
    return stack.rearranged(others, stack.advisers if others else (), penalty)


def assess(stack: Stack, select: Callable[[Problem], Stack]) -> Assessment:
    """Each member's contribution, and the score of repeating `select` without each fold in turn."""
    problem = stack.problem
    contributions = {
        member.name: stack.score.gain_over(without(stack, member, stack.penalty).score, problem.metric)
        for member in stack.members
    }
    measured = []
    for fold, uses in zip(problem.scored, problem.trains_on):
        if uses.sum() < 2:
            continue
        chosen = select(problem.within(np.flatnonzero(uses).tolist()))
        unseen = Design(problem.within([fold]), chosen.members).predict([chosen.coefficients])
        score = problem.score_link(unseen, [fold])
        measured.append((score.mean, score.noise[0]))
    if not measured:
        return Assessment(None, None, contributions)
    adjusted = Score.of(measured)
    return Assessment(adjusted.mean, adjusted.se, contributions)
