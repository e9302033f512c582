"""The verdict: does this candidate help this stack?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from harness.core.formatting import figure
from harness.core.metrics import gini_error, gini_of_any_task
from harness.core.ordering import inner
from harness.core.results import Verdict, spread
from harness.core.target import times_exposure
from harness.selection.problem import OofColumn, Problem
from harness.selection.scoring import combined_error
from harness.selection.stack import Stack, regularized

SIGNAL = 3.0  # standard errors by which the own score must beat a constant's, or the gain beat zero
NOVELTY = 2.25  # the score test's bar; at 2, a member plus noise gets in about 2% of the time
DUPLICATE = 1 - 2e-6
FEW_ROWS = 300  # of the rarer class, or in all for regression
VERY_FEW_ROWS = 50  # that are informative; standard errors that are estimated from so few can't be taken as they are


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
    """Whether its own score beats a constant's by more than the luck of so many tries."""
    lead, error = lead_over_constant(problem, column)
    bar = raised(SIGNAL, tries)
    if column.spread == 0 or lead <= bar * error:
        return False
    if problem.target.informative_rows >= VERY_FEW_ROWS or problem.target.informative_rows == len(problem.target):
        return True
    # One positive a fold has no spread, so it must also beat the luck of a random order, which is known exactly.
    predicted = times_exposure(column.rates.T, problem.target.exposure)
    return gini_of_any_task(problem.target, predicted) > bar * gini_error(problem.target)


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


@dataclass(frozen=True)
class Terms:
    """What a candidate is judged on, besides its predictions."""

    margin: float = 1.0  # the standard errors that its gain must exceed; 0 takes any gain
    tries: int = 1  # it is the best of this many
    is_second_level: bool = False  # whether it was trained on other candidates' predictions

    @property
    def novelty_bar(self) -> float:
        """A second level is fitted to the very residuals that the score test weighs it against. Each pair of rows
        then counts twice, once from either side, which doubles the test's variance."""
        return raised(NOVELTY, self.tries) * (2**0.5 if self.is_second_level else 1)


USUAL_TERMS = Terms()


@dataclass(frozen=True)
class Hearing:
    """The rule, put to one candidate. Each objection gives its reason, or None if it doesn't hold."""

    before: Stack
    column: OofColumn
    terms: Terms

    @cached_property
    def after(self) -> Stack:
        return self.before.with_member(self.column)

    @cached_property
    def gain(self) -> tuple[float, float]:
        """With its standard error."""
        return self.after.score.gain_over(self.before.score, self.before.problem.metric)

    @cached_property
    def spearman(self) -> dict[str, float]:
        members, ranks = self.before.members, self.column.ranks
        correlations = self.before.problem.map(lambda member: _correlation(member.ranks, ranks), members)
        return {member.name: rho for member, rho in zip(members, correlations)}

    @property
    def _objections(self) -> tuple[Callable[[], str | None], ...]:
        """The most telling first, and the likeliest last."""
        return self._constant, self._duplicate, self._no_signal, self._small_gain, self._nothing_new

    @property
    def refusal(self) -> str | None:
        """Why it is rejected, if it is."""
        return next(filter(None, (objection() for objection in self._objections)), None)

    @property
    def is_accepted(self) -> bool:
        """The same answer, with the least work."""
        return not any(objection() for objection in reversed(self._objections))

    @property
    def _is_clear_gain(self) -> bool:
        problem, bar = self.before.problem, raised(SIGNAL, self.terms.tries)
        if problem.target.informative_rows < VERY_FEW_ROWS:  # Student's t, to first order
            bar += (bar**3 + bar) / (4 * max(problem.target.informative_rows - len(problem.spans), 1))
        gain, error = self.gain
        return bool(self.before.members) and gain > bar * error

    @property
    def _luck(self) -> str:
        return f" for the best of {self.terms.tries} tries" if self.terms.tries > 1 else ""

    def _constant(self) -> str | None:
        return "it predicts the same value for every row." if self.column.spread == 0 else None

    def _duplicate(self) -> str | None:
        for name, rho in self.spearman.items():
            if abs(rho) > DUPLICATE:
                return f"it is a duplicate of {name}: they put the rows in the same order."
        return None

    def _no_signal(self) -> str | None:
        problem = self.before.problem
        if self._is_clear_gain or has_signal(problem, self.column, self.terms.tries):
            return None
        lead, error = lead_over_constant(problem, self.column)
        return (
            f"nothing was learned that can be told from chance: it leads a constant by {figure(lead, '+')} "
            f"± {figure(error)}, and {raised(SIGNAL, self.terms.tries):.1f} standard errors are needed{self._luck}."
            + (" The rows are too few to tell a weak model from none." if _few_rows(problem) else "")
        )

    def _small_gain(self) -> str | None:
        (gain, error), bar = self.gain, raised(self.terms.margin, self.terms.tries)
        if gain <= 0:
            return "the stack is no better with it."
        if gain <= bar * error:
            return f"the gain is {gain / error:.1f} standard errors, and more than {bar:.1f} is needed{self._luck}."
        return None

    def _nothing_new(self) -> str | None:
        """The score test can miss what the penalty keeps near-duplicate members from giving, so a clear gain wins."""
        if not self.before.members or self.terms.margin == 0:
            return None
        found, bar = novelty(self.before, self.after), self.terms.novelty_bar
        if abs(found) > bar or self._is_clear_gain:
            return None
        return (
            f"the members already explain what it knows: its score test is {found:+.2f}, "
            f"and ±{bar:.2f} is needed{self._luck}."
        )


def _few_rows(problem: Problem) -> bool:
    y = problem.target.y
    return (len(y) if problem.task.kind == "regression" else len(y) - np.bincount(y).max()) < FEW_ROWS


def judge(stack: Stack, column: OofColumn, terms: Terms = USUAL_TERMS) -> tuple[Verdict, Stack]:
    """The verdict, and the stack with the candidate in it. Both sides are fitted at the stack's penalty."""
    problem, metric = stack.problem, stack.problem.metric
    ranked = problem.meanwhile(lambda: column.ranks)
    hearing = Hearing(stack, column, terms)
    after, (gain, error) = hearing.after, hearing.gain
    own = own_folds(column)[0][problem.scored]
    ranks = ranked.result()
    refusal = hearing.refusal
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
        spearman=hearing.spearman,
        spearman_stack=_correlation(stack.ranks, ranks) if stack.members else None,
        error_correlation=_error_correlation(stack, column),
        penalty=stack.penalty,
        margin=terms.margin,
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
