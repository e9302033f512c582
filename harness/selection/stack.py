"""A stack loaded for judging: its members' columns and its cross-validated meta-learner."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from harness.core.ordering import unit_ranks
from harness.selection.newton import Design, Expansion
from harness.selection.problem import OofColumn, Problem
from harness.selection.scoring import Score

PENALTIES = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)


class Stack:
    """The meta-learner is fitted on advisers and members, then projected onto the members alone.

    Advisers are candidates that `curate` dropped. They never predict, but the members' weights reproduce
    what they added as far as they can. Without advisers the projection changes nothing.
    """

    def __init__(
        self,
        problem: Problem,
        members: Sequence[OofColumn] = (),
        advisers: Sequence[OofColumn] = (),
        penalty: float | None = None,
        non_negative: bool = False,
        near: Expansion | None = None,
    ) -> None:
        """Without a `penalty`, CV chooses one. `near` is an expansion of the same columns to start from."""
        self.problem, self.members, self.advisers = problem, tuple(members), tuple(advisers)
        self.non_negative = non_negative
        self.design = Design(problem, (*advisers, *members), non_negative)
        self.start = near or self._settle(self.design.expand(self._first_guess()), penalty or PENALTIES[2])
        self.penalty = penalty or self._choose_penalty()

    def _first_guess(self) -> np.ndarray:
        """The columns' plain mean, which is close enough to save most of Newton's steps."""
        problem, design = self.problem, self.design
        point = np.zeros(design.width)
        if problem.task.kind != "regression":
            level = problem.loss.link(problem.response.mean(axis=1, keepdims=True, dtype=np.float64))[:, 0]
            point[: design.intercepts] = level if len(level) == 1 else level[:-1] - level[-1]
        usable = [(index, column) for index, column in enumerate(design.columns) if column.calibrated]
        for index, column in usable:
            point[design.intercepts + index] = min(column.spread / problem.scale, 2.0) / len(usable)
        return point

    def _settle(self, start: Expansion, penalty: float) -> Expansion:
        return self.design.expand(self.design.solve(self.problem.in_use[None], penalty, start)[0])

    def _choose_penalty(self) -> float:
        """By the validation loss of the folds' quadratic models, which takes no pass over the rows."""
        start, problem = self.start, self.problem
        gradient = problem.trains_on @ start.gradient
        hessian = np.tensordot(problem.trains_on, start.hessian, 1)
        fits = np.tile(start.point, (len(gradient), 1))

        def validation_loss(penalty: float) -> float:
            moves = -self.design.step(fits, gradient, hessian, penalty)
            slope = start.gradient[problem.scored] + np.matvec(start.hessian[problem.scored], moves) / 2
            return float((moves * slope).sum())

        return min(PENALTIES, key=validation_loss)

    @cached_property
    def fitted(self) -> Expansion:
        """The fit on all folds, before projection."""
        return self._settle(self.start, self.penalty)

    @cached_property
    def kept(self) -> np.ndarray:
        """Where the intercepts and members are among the coefficients."""
        return np.r_[: self.design.intercepts, self.design.intercepts + len(self.advisers) : self.design.width]

    def _project(self, fit: np.ndarray, uses: np.ndarray) -> np.ndarray:
        if not self.advisers:
            return fit
        return project(fit, np.tensordot(uses, self.start.hessian, 1), self.kept)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """Intercepts, then each member's weight on its standardized feature."""
        return self._project(self.fitted.point, self.problem.in_use)

    @cached_property
    def member_design(self) -> Design:
        return Design(self.problem, self.members)

    @cached_property
    def fold_fits(self) -> np.ndarray:
        """For each scored fold, the fit on the folds that it may train on, before projection."""
        return self.design.solve(self.problem.trains_on, self.penalty, self.start)

    def outputs(self, fits: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """From the members' coefficients for each scored fold. A first block of time borrows the next one's."""
        unscored = len(self.problem.folds) - len(fits)
        return self.member_design.predict([fits[0]] * unscored + list(fits))

    @cached_property
    def eta(self) -> np.ndarray:
        """Cross-validated output, on the link scale."""
        return self.outputs(list(map(self._project, self.fold_fits, self.problem.trains_on)))

    @cached_property
    def score(self) -> Score:
        return self.problem.score_link(self.eta)

    @cached_property
    def ranks(self) -> np.ndarray:
        return unit_ranks(self.eta if self.problem.task.outputs == 1 else self.problem.rates(self.eta))

    def with_member(self, column: OofColumn) -> "Stack":
        """This stack and one more, at the same penalty."""
        members = (*self.members, column)
        if column in self.advisers:
            others = [adviser for adviser in self.advisers if adviser is not column]
            return self.rearranged(members, others, self.penalty)
        design = Design(self.problem, (*self.advisers, *members))
        near = design.expand(np.append(self.fitted.point, 0.0), known=self.fitted)
        return Stack(self.problem, members, self.advisers, self.penalty, self.non_negative, near)

    def rearranged(
        self, members: Sequence[OofColumn], advisers: Sequence[OofColumn], penalty: float | None = None
    ) -> "Stack":
        """A stack of some or all of the same columns, started from this one's fit."""
        first = self.design.intercepts
        places = [first + self.design.columns.index(column) for column in (*advisers, *members)]
        kept, fitted = np.r_[:first, np.array(places, int)], self.fitted
        if len(kept) == self.design.width:
            near = Expansion(fitted.point[kept], fitted.gradient[:, kept], fitted.hessian[:, kept][:, :, kept])
        else:
            point = project(fitted.point, fitted.hessian.sum(axis=0), kept)
            if self.non_negative:
                point[first:] = np.maximum(point[first:], 0)
            near = Design(self.problem, (*advisers, *members)).expand(point)
        return Stack(self.problem, members, advisers, penalty, self.non_negative, near)

    def retuned(self) -> "Stack":
        """The same stack with its penalty chosen again, as after every change."""
        retuned = self.rearranged(self.members, self.advisers)
        return self if retuned.penalty == self.penalty else retuned

    def plain_coefficients(self) -> tuple[list[float], list[float]]:
        """Weights on the members' own link values, and an intercept per output."""
        problem, first = self.problem, self.design.intercepts
        weights = [
            float(problem.scale * weight / (member.spread or np.inf))
            for weight, member in zip(self.coefficients[first:], self.members)
        ]
        intercept = np.full(problem.task.outputs, problem.shift)
        intercept[:first] += problem.scale * self.coefficients[:first]
        for weight, member in zip(weights, self.members):
            intercept -= weight * member.centre[:, 0]
        return weights, intercept.tolist()


def regularized(gram: np.ndarray) -> np.ndarray:
    """Safe to invert when columns repeat each other, at float32's precision."""
    return gram + np.eye(len(gram)) * (1e-6 * gram.diagonal().max() + 1e-12)


def project(fit: np.ndarray, gram: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Coefficients on `kept` that reproduce `fit`, or each of several, best by least squares."""
    dropped = fit.copy()
    dropped[..., kept] = 0
    return fit[..., kept] + np.linalg.solve(regularized(gram[np.ix_(kept, kept)]), gram[kept] @ dropped.T).T
