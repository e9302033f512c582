"""What each member contributes: the CV score that is lost when the stack is fitted without it."""

import numpy as np

from harness.selection.problem import OofColumn
from harness.selection.scoring import Score
from harness.selection.stack import Stack, project, regularized

FEW_MEMBERS = 4  # with no more than this, each matters so much that a fit without it must start afresh
MOST_STEPS = 12


def contributions(stack: Stack) -> dict[str, tuple[float, float]]:
    """For each member's name, the score lost without it, and the paired standard error of that."""
    at_once = {} if stack.non_negative or len(stack.members) <= FEW_MEMBERS else _outputs_without_each(stack)
    found = {}
    for place, member in enumerate(stack.members):
        score = stack.problem.score_link(at_once[place]) if place in at_once else score_without(stack, member)
        found[member.name] = stack.score.gain_over(score, stack.problem.metric)
    return found


def score_without(stack: Stack, member: OofColumn) -> Score:
    others = [other for other in stack.members if other is not member]
    return stack.rearranged(others, stack.advisers if others else (), stack.penalty).score


def _outputs_without_each(stack: Stack) -> dict[int, np.ndarray]:
    """Cross-validated outputs by the place of the member left out, for those whose fits converge from the stack's own.

    All take their steps by one inverse Hessian a fold, in shared passes over the rows. Fitting each by itself would
    cost the cube of the pool's size for every member.
    """
    design, uses, count = stack.design, stack.problem.trains_on, len(stack.members)
    ridge, each = design.ridge(stack.penalty), np.arange(count)
    hessian = np.tensordot(uses, stack.start.hessian, 1)
    inverse = np.linalg.inv(hessian + np.diag(ridge))
    left_out = stack.kept[design.intercepts :]
    fits = np.repeat(stack.fold_fits[:, None], count, axis=1)  # folds × members × coefficients
    gradient, sizes = np.zeros_like(fits), np.full(count, np.inf)
    for _ in range(MOST_STEPS):
        moved = _at_zero(fits - gradient @ inverse, inverse, left_out)
        steps, fits = moved - fits, moved
        sizes = np.sqrt(np.abs((steps @ hessian * steps).sum(axis=2) / hessian[:, :1, 0]).max(axis=0))
        if sizes.max() < design.tolerance:
            break
        with np.errstate(all="ignore"):  # one that diverges is fitted by itself afterwards
            flat = design.gradients(fits.reshape(-1, design.width), np.repeat(uses, count, axis=0))
        gradient = np.nan_to_num(flat).reshape(fits.shape).clip(-1e12, 1e12) + ridge * fits
    if stack.advisers:
        fits = np.array([project(of_fold, gram, stack.kept) for of_fold, gram in zip(fits, hessian)])
        inverse = np.linalg.inv([regularized(gram[np.ix_(stack.kept, stack.kept)]) for gram in hessian])
        fits = _at_zero(fits, inverse, design.intercepts + each)
    converged = each[sizes < design.tolerance]
    return dict(zip(converged.tolist(), stack.outputs(fits[:, converged]))) if len(converged) else {}


def _at_zero(fits: np.ndarray, inverse: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each of a fold's fits, moved at the least cost in its quadratic loss until its own place holds zero."""
    own = fits[:, np.arange(len(places)), places]
    return fits - inverse[:, places] * (own / inverse[:, places, places])[:, :, None]
