"""Choosing what `search` trains next."""

import math
from collections.abc import Callable

import numpy as np

from harness.core.results import Attempt
from harness.prediction.node import Applicant
from harness.recipes.candidate import Candidate
from harness.recipes.loading import Named
from harness.search import portfolio, survey
from harness.search.portfolio import Prospect
from harness.session import Session
from harness.training.jobs import seed_of
from harness.vetting.applicants import applicant_for

MOST_DRAWS = 20  # of a variation that hasn't been tried
SAFETY, FIRST_SAFETY = 1.25, 4  # a cost may be this many times its estimate; the second, until something is timed
VARIATION = 12  # the worth of varying a candidate that is the whole stack
LARGE_SHARE = 0.2  # of a search's time; a booster that would take more is hurried
SMALL_SHARE = 0.05  # and under a weak signal, any candidate that would take more than this is thinned
BLIND_SHARE = 0.5  # the most that is staked on a kind of model that has not been timed
FINAL_SHARE = 0.03  # one that would take less than this can afford a final fit
Proposal = tuple[Applicant, float]  # with its cost in core-seconds


def _slowness(timed: list[tuple[str, float, float]], usual: float, evidence: float) -> float:
    """Measured over expected seconds. `usual` counts as that many seconds of `evidence`."""
    measured_in_all = sum(measured for _, measured, _ in timed)
    expected_in_all = sum(expected for *_, expected in timed)
    return (measured_in_all + evidence * usual) / (expected_in_all + evidence)


def _entry_of(name: str) -> str:
    """The portfolio's entry for a candidate of this name, which may be a variation or a later version."""
    return name.partition("~")[0].partition("-")[0]


class Proposer:
    """Chooses from the record alone, so a second search goes on where the first stopped."""

    def __init__(self, session: Session) -> None:
        self.session, self.traits = session, survey.traits_at_sight(session.tables.data)
        self.prospects = portfolio.prospects(session.tables.data, self.traits)
        history = session.ledger.history()
        self.attempts = [attempt for attempt in history.latest if not attempt.dry_run]
        discarded = [attempt for attempt in history.attempts.values() if history.is_discarded(attempt.run_id)]
        self.proposed = {attempt.key for attempt in (*self.attempts, *discarded)}
        self.untried = [prospect for prospect in self.prospects if not self._has_been_tried(prospect)]
        self.drawn = {prospect.name: len(self._of(prospect)) for prospect in self.prospects}
        self.rng = np.random.default_rng(seed_of(session.config.seed, len(self.attempts)))
        self.has_surveyed = False
        self._most_staked = math.inf  # core-seconds
        self._timed = [(one.candidate, one.core_seconds) for one in self.attempts if one.verdict]
        if self.traits >= {"rare_class", "many_rows"}:  # the others wait for what the first model shows
            self._change([max(self.prospects, key=self._worth)], self._thinned)

    @property
    def has_begun(self) -> bool:
        """Whether any candidate has come to an end."""
        return bool(self.attempts or self._timed)

    def note_time(self, name: str, core_seconds: float) -> None:
        """Of a candidate whose folds are all trained. The first tells how fast this machine is."""
        self._timed.append((name, core_seconds))

    def _has_been_tried(self, prospect: Prospect) -> bool:
        """On the table as it is now: once a column has changed, the same recipe is another candidate."""
        forms = (prospect, prospect.with_final_fit()) if self._of(prospect) else ()
        applicants = filter(None, (self._applicant(form.name, form.candidate) for form in forms))
        return any(applicant.attempt.key in self.proposed for applicant in applicants)

    def survey(self, oof: np.ndarray, core_seconds: float) -> None:
        """Learns the table's further traits from a model's OOF predictions, and fits the rest to the time left."""
        self.traits |= survey.traits_of_residuals(self.session.tables.data, oof)
        self.has_surveyed, self._most_staked = True, BLIND_SHARE * core_seconds
        if self.traits >= {"rare_class", "weak_signal"}:
            self._change(self._costlier(self.untried, SMALL_SHARE * core_seconds), self._thinned)
        others = sorted(self.untried, key=self._worth)[:-1]  # the worthiest may take all that it needs
        self._change(self._costlier(others, LARGE_SHARE * core_seconds), Prospect.hurried)
        if not self.session.tables.data.folds.by_time:
            costly = self._costlier(self.prospects, FINAL_SHARE * core_seconds)
            self._change([one for one in self.prospects if one not in costly], Prospect.with_final_fit)

    def _worth(self, prospect: Prospect) -> float:
        return prospect.worth(self.traits)

    def _thinned(self, prospect: Prospect) -> Prospect:
        return prospect.thinned(survey.rare_share(self.session.tables.data.target))

    def _costlier(self, prospects: list[Prospect], core_seconds: float) -> list[Prospect]:
        costs = self._costs()
        return [one for one in prospects if costs[one.name] > core_seconds]

    def _change(self, prospects: list[Prospect], how: Callable[[Prospect], Prospect]) -> None:
        changed = {one: how(one) for one in prospects}
        self.prospects = [changed.get(one, one) for one in self.prospects]
        self.untried = [changed.get(one, one) for one in self.untried]

    def _of(self, prospect: Prospect) -> list[Attempt]:
        return [one for one in self.attempts if _entry_of(one.candidate) == prospect.name]

    def _measured(self, prospect: Prospect) -> list[float]:
        return [seconds for name, seconds in self._timed if seconds and _entry_of(name) == prospect.name]

    def _costs(self) -> dict[str, float]:
        """Core-seconds: as measured for a prospect, or else scaled by how others have turned out, its kin first."""
        measured = {prospect.name: self._measured(prospect) for prospect in self.prospects}
        expected = {prospect.name: prospect.cost(self.traits) for prospect in self.prospects}
        timed = [(one.family, seconds, expected[one.name]) for one in self.prospects for seconds in measured[one.name]]
        usual, costs = _slowness(timed, 1.0, evidence=0.3), {}
        for prospect in self.prospects:
            of_kin = [one for one in timed if one[0] == prospect.family]
            costs[prospect.name] = expected[prospect.name] * _slowness(of_kin, usual, evidence=4)
            if measured[prospect.name]:
                costs[prospect.name] = 1.5 * float(np.mean(measured[prospect.name]))  # variations learn more slowly
        return costs

    def _weights(self) -> dict[str, float]:
        """Each member's share of the stack."""
        weights = {member.name: max(member.weight, 0) for member in self.session.ledger.history().stack.members}
        return {name: weight / (sum(weights.values()) or 1.0) for name, weight in weights.items()}

    def _payoff(self, prospect: Prospect, weights: dict[str, float]) -> float:
        """How much more of the stack than their number would give is held by candidates with one of its ideas."""
        payoff = 1.0
        for idea in prospect.ideas if weights and self.attempts else ():
            alike = [one for other in self.prospects if idea in other.ideas for one in self._of(other)]
            held = sum(weights.get(one.candidate, 0) for one in alike)
            payoff *= (held * min(len(self.attempts), 8) + 1) / (len(alike) * min(8 / len(self.attempts), 1) + 1)
        return payoff

    def _worth_of_variation(self, prospect: Prospect, weights: dict[str, float]) -> float:
        """By what its members weigh in the stack and how near it is to the best. It falls with every try."""
        judged = [one for one in self._of(prospect) if one.verdict]
        if not judged:
            return 0.0
        sign = self.session.tables.scoring_metric.sign
        best = max(sign * one.score for one in self.attempts if one.verdict)
        nearness = max(math.exp((sign * one.score - best) / max(one.score_se, 1e-12)) for one in judged)
        paying = sum(weights.get(one.candidate, 0) for one in judged) + 0.1 * nearness + 0.003
        maturity = min(len(self.attempts) / 8, 1.0) ** 2  # among the first few, any candidate weighs much
        return VARIATION * maturity * paying / self.drawn[prospect.name] ** 2

    def next(self, core_seconds: float, first: bool) -> Proposal | None:
        """A candidate that should finish in time, by gain per second: an untried prospect, or a variation of one.

        The `first` is one that is safely within the time or, failing that, the cheapest.
        """
        allowed = core_seconds / (FIRST_SAFETY if first else SAFETY)
        if self.has_surveyed:
            self._change(self._costlier(self.untried, allowed), Prospect.hurried)
        costs, weights = self._costs(), self._weights()
        judged = {attempt.candidate for attempt in self.attempts if attempt.verdict}
        ready = [prospect for prospect in self.untried if judged.issuperset(prospect.candidate.needs)]
        worths = {one.name: self._worth(one) * self._payoff(one, weights) for one in ready}
        for prospect in self.prospects:
            if prospect not in self.untried and prospect.candidate.space:
                worths[prospect.name] = self._worth_of_variation(prospect, weights)
        fitting = [one for one in self.prospects if worths.get(one.name, 0) > 0 and costs[one.name] < allowed]
        timed = {one.family for one in self.prospects if self._measured(one)}
        fitting = [one for one in fitting if one.family in timed or costs[one.name] < self._most_staked]
        fitting.sort(key=lambda one: -worths[one.name] / costs[one.name])
        if first and not fitting:
            fitting = sorted(ready, key=lambda one: costs[one.name])
        for prospect in fitting:
            is_first_try = prospect in self.untried
            if applicant := self._first_try(prospect) if is_first_try else self._variation(prospect):
                return applicant, costs[prospect.name]
            if is_first_try:  # an earlier search had it in this lighter form, so its worth is now a variation's
                return self.next(core_seconds, first)
        return None

    def _first_try(self, prospect: Prospect) -> Applicant | None:
        self.untried.remove(prospect)
        self.drawn[prospect.name] = max(self.drawn[prospect.name], 1)
        return self._new(prospect.name, prospect.candidate)

    def _variation(self, prospect: Prospect) -> Applicant | None:
        for _ in range(MOST_DRAWS if prospect.candidate.space else 0):
            self.drawn[prospect.name] += 1
            number = self.drawn[prospect.name]
            if applicant := self._new(f"{prospect.name}~{number}", portfolio.variation(prospect, number, self.rng)):
                return applicant
        return None

    def _new(self, name: str, candidate: Candidate) -> Applicant | None:
        """None if it has been proposed before."""
        applicant = self._applicant(name, candidate)
        if applicant is None or applicant.attempt.key in self.proposed:
            return None
        self.proposed.add(applicant.attempt.key)
        return applicant

    def _applicant(self, name: str, candidate: Candidate) -> Applicant | None:
        """None if what it is built on is gone, held back or stale."""
        session, inputs = self.session, []
        for need in candidate.needs:
            history = session.ledger.history()
            attempt = next((one for one in history.latest if one.candidate == need and one.verdict), None)
            attempt = attempt and (history.newer_than(attempt) or attempt)
            if attempt is None or attempt.held_back or session.freshness.stale([attempt], history):
                return None
            inputs.append(session.workshop.node(attempt, history))
        return applicant_for(Named(name, candidate), inputs, session.workshop)
