"""The verdict: does this candidate help this stack?"""

from statistics import NormalDist

import numpy as np

from harness.core.formatting import figure
from harness.core.ordering import inner
from harness.core.results import Verdict, spread
from harness.selection.problem import OofColumn, Problem
from harness.selection.scoring import combined_error
from harness.selection.stack import Stack, regularized

SIGNAL = 3.0  # standard errors by which the own score must beat a constant's, or the gain beat zero
NOVELTY = 2.25  # the score test's bar; at 2, a member plus noise gets in about 2% of the time
DUPLICATE = 1 - 2e-6
FEW_ROWS = 300  # of the rarer class, or in all for regression


def raised(bar: float, tries: int) -> float:
    """The bar that the best of `tries` passes by luck as rarely as one try passes `bar` (Šidák)."""
    normal = NormalDist()
    return bar if tries <= 1 or bar > 6 else normal.inv_cdf(normal.cdf(bar) ** (1 / tries))


def own_folds(column: OofColumn) -> tuple[np.ndarray, np.ndarray]:
    """The candidate's own score on every fold, and the variance of its lead over a constant."""
    if column.own is None:
        problem = column.problem
        folds = list(range(len(problem.spans)))
        if column.calibrated or problem.metric.ranks_only:
            score = problem.score_rates(column.rates, folds)
        else:  # ranks and hard labels have no log loss of their own
            score = problem.score_link(Stack(problem, [column], penalty=1.0).eta, folds)
        column.own = score.folds, score.variances_against(problem.constant)
    return column.own


def lead_over_constant(problem: Problem, column: OofColumn) -> tuple[float, float]:
    scores, variances = own_folds(column)
    lead = problem.metric.sign * (scores - problem.constant.folds)[problem.scored].mean()
    return float(lead), combined_error(variances[problem.scored])


def has_signal(problem: Problem, column: OofColumn, tries: int = 1) -> bool:
    lead, error = lead_over_constant(problem, column)
    return column.spread > 0 and lead > raised(SIGNAL, tries) * error


def novelty(before: Stack, after: Stack) -> float:
    """The unpenalized score test of `after`'s last member: what it explains that the others can't.

    Its variance is the sandwich kind, so weights, groups and time are allowed for.
    """
    problem = before.problem
    gram = after.start.hessian[problem.folds].sum(axis=0)[np.ix_(after.kept, after.kept)]
    unexplained = np.append(-np.linalg.solve(regularized(gram[:-1, :-1]), gram[:-1, -1]), 1.0)
    both = np.array([np.append(before.coefficients, 0.0), unexplained])
    eta, residual = after.member_design.predict([both] * len(problem.folds))

    def of_fold(fold: int) -> tuple[float, float]:
        span = problem.spans[fold]
        pull = (problem.loss.slope(eta[:, span], problem.response[:, span]) * residual[:, span]).sum(axis=0)
        if problem.weight is not None:
            pull *= problem.weight[span]
        return -float(pull.sum()), float(np.square(problem.scorers[fold].by_cluster(pull)).sum())

    total, variance = np.sum(problem.map(of_fold, problem.folds), axis=0)
    return float(total / np.sqrt(variance)) if variance > 0 else 0.0


def shortfall(before: Stack, after: Stack, margin: float, tries: int) -> str | None:
    """Why the score or the gain of `after`'s last member isn't enough, if it isn't."""
    problem, column = before.problem, after.members[-1]
    gain, error = after.score.gain_over(before.score, problem.metric)
    luck = _luck(tries)
    clear_gain = bool(before.members) and gain > raised(SIGNAL, tries) * error
    if not clear_gain and not has_signal(problem, column, tries):
        lead, lead_error = lead_over_constant(problem, column)
        return (
            f"nothing was learned that can be told from chance: it leads a constant by {figure(lead, '+')} "
            f"± {figure(lead_error)}, and {raised(SIGNAL, tries):.1f} standard errors are needed{luck}."
            + (" The rows are too few to tell a weak model from none." if _few_rows(problem) else "")
        )
    if gain <= 0:
        return "the stack is no better with it."
    bar = raised(margin, tries)
    if gain <= bar * error:
        return f"the gain is {gain / error:.1f} standard errors, and more than {bar:.1f} is needed{luck}."
    return None


def familiarity(before: Stack, after: Stack, margin: float, tries: int) -> str | None:
    """Why `after`'s last member brings nothing new, if it doesn't."""
    if before.members and margin > 0 and abs(found := novelty(before, after)) <= raised(NOVELTY, tries):
        return (
            f"the members already explain what it knows: its score test is {found:+.2f}, "
            f"and ±{raised(NOVELTY, tries):.2f} is needed{_luck(tries)}."
        )
    return None


def _luck(tries: int) -> str:
    return f" for the best of {tries} tries" if tries > 1 else ""


def _few_rows(problem: Problem) -> bool:
    y = problem.target.y
    return (len(y) if problem.task.kind == "regression" else len(y) - np.bincount(y).max()) < FEW_ROWS


def judge(stack: Stack, column: OofColumn, margin: float = 1.0, tries: int = 1) -> tuple[Verdict, Stack]:
    """The verdict, and the stack with the candidate in it. Both sides are fitted at the stack's penalty."""
    problem, metric = stack.problem, stack.problem.metric
    ranked = problem.meanwhile(lambda: column.ranks)
    after = stack.with_member(column)
    gain, error = after.score.gain_over(stack.score, metric)
    own = own_folds(column)[0][problem.scored]
    ranks = ranked.result()
    correlations = problem.map(lambda member: _correlation(member.ranks, ranks), stack.members)
    spearman = {member.name: rho for member, rho in zip(stack.members, correlations)}
    twin = next((name for name, rho in spearman.items() if abs(rho) > DUPLICATE), None)
    if column.spread == 0:
        refusal: str | None = "it predicts the same value for every row."
    elif twin is not None:
        refusal = f"it is a duplicate of {twin}: they put the rows in the same order."
    else:
        refusal = shortfall(stack, after, margin, tries) or familiarity(stack, after, margin, tries)
    by = f" by {gain / error:.1f} standard errors" if error > 0 else ""
    verdict = Verdict(
        accepted=refusal is None,
        reason=refusal or (f"it improves the stack{by}." if stack.members else f"it beats a constant{by}."),
        metric=metric.name,
        score=float(own.mean()),
        score_se=lead_over_constant(problem, column)[1],
        fold_scores=own.tolist(),
        stack_before=stack.score.mean if stack.members else None,
        stack_after=after.score.mean,
        stack_sd=spread(after.score.folds.tolist()),
        gain=gain,
        gain_se=error,
        fold_gains=(metric.sign * (after.score.folds - stack.score.folds)).tolist(),
        spearman=spearman,
        spearman_stack=_correlation(stack.ranks, ranks) if stack.members else None,
        error_correlation=_error_correlation(stack, column),
        penalty=stack.penalty,
        margin=margin,
    )
    return verdict, after


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    return max(-1.0, min(1.0, inner(left, right)))


def _error_correlation(stack: Stack, column: OofColumn) -> float | None:
    """Good regressors all rank rows alike, so their errors say more about how they differ."""
    problem = stack.problem
    if problem.task.kind != "regression" or not stack.members:
        return None
    own = (column.feature * column.spread + (column.centre - problem.shift).astype(np.float32)) / problem.scale
    first, second = (problem.loss.slope(eta, problem.response)[0] for eta in (own, stack.eta))
    first, second = first - first.mean(), second - second.mean()
    return inner(first, second) / ((inner(first, first) * inner(second, second)) ** 0.5 or 1.0)
