"""Choosing a stack from a whole pool, and scoring a selection without flattering it."""

from collections.abc import Callable, Sequence

import numpy as np

from harness.core.limits import MOST
from harness.core.results import Assessment
from harness.selection.contributions import contributions
from harness.selection.judge import Hearing, Terms, has_signal
from harness.selection.newton import Design
from harness.selection.problem import OofColumn, Problem
from harness.selection.pruning import prune
from harness.selection.scoring import Score
from harness.selection.stack import Stack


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
    gram = whole.fitted.hessian[problem.folds].sum(axis=0)
    places = prune(whole.fitted.point, gram, whole.design.intercepts, most, _dispersion(whole))
    members = [columns[place] for place in places]
    return whole.rearranged(members, [column for column in columns if column not in members], whole.penalty)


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


def vet_in_turn(stack: Stack, arrivals: Sequence[tuple[OofColumn, Terms]]) -> Stack:
    """The stack that `judge` would build from these candidates in this order, without its figures."""
    for column, terms in arrivals:
        hearing = Hearing(stack, column, terms)
        if column not in stack.members and hearing.is_accepted:
            stack = hearing.after.retuned()
    return stack


def assess(stack: Stack, select: Callable[[Problem], Stack]) -> Assessment:
    """Each member's contribution, and the score of repeating `select` without each fold in turn."""
    problem = stack.problem
    measured = []
    for fold, uses in zip(problem.scored, problem.trains_on):
        if uses.sum() < 2:
            continue
        chosen = select(problem.within(np.flatnonzero(uses).tolist()))
        unseen = Design(problem.within([fold]), chosen.members).predict([chosen.coefficients])
        score = problem.score_link(unseen, [fold])
        measured.append((score.mean, score.noise[0]))
    if not measured:
        return Assessment(None, None, contributions(stack))
    adjusted = Score.of(measured)
    return Assessment(adjusted.mean, adjusted.se, contributions(stack))
