"""Choosing what `search` trains next."""

import math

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
SAFETY = 4  # until something has been timed here, a cost may be this many times its estimate
Proposal = tuple[Applicant, float]  # with its cost in core-seconds


class Proposer:
    """Chooses from the record alone, so a second search goes on where the first stopped."""

    def __init__(self, session: Session) -> None:
        self.session, self.traits = session, survey.traits_at_sight(session.tables.data)
        self.prospects = portfolio.prospects(session.tables.data, self.traits)
        history = session.ledger.history()
        self.attempts = [attempt for attempt in history.latest if not attempt.dry_run]
        discarded = [attempt for attempt in history.attempts.values() if history.is_discarded(attempt.run_id)]
        self.proposed = {attempt.key for attempt in (*self.attempts, *discarded)}
        self.untried = list(self.prospects)
        self.drawn = {prospect.name: len(self._of(prospect)) for prospect in self.prospects}
        self.rng = np.random.default_rng(seed_of(session.config.seed, len(self.attempts)))
        self.has_surveyed = False

    def survey(self, oof: np.ndarray) -> None:
        """Learns the table's further traits from a model's OOF predictions."""
        self.traits |= survey.traits_of_residuals(self.session.tables.data, oof)
        self.has_surveyed = True

    def _of(self, prospect: Prospect) -> list[Attempt]:
        return [one for one in self.attempts if one.candidate.partition("~")[0].partition("-")[0] == prospect.name]

    def _measured(self, prospect: Prospect) -> list[float]:
        return [one.core_seconds for one in self._of(prospect) if one.core_seconds and one.verdict]

    def _costs(self) -> dict[str, float]:
        """Core-seconds: as measured for a prospect, or else scaled by how others have turned out, its kin first."""
        measured = {prospect.name: self._measured(prospect) for prospect in self.prospects}
        expected = {prospect.name: prospect.cost(self.traits) for prospect in self.prospects}
        ratios = [(one, seconds / expected[one.name]) for one in self.prospects for seconds in measured[one.name]]
        costs = {}
        for prospect in self.prospects:
            of_kin = [ratio for other, ratio in ratios if other.family == prospect.family]
            usual = np.median([ratio for _, ratio in ratios] or [1.0])
            costs[prospect.name] = expected[prospect.name] * float(np.median([usual, *of_kin]))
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
        for idea in prospect.ideas if weights else ():
            alike = [one for other in self.prospects if idea in other.ideas for one in self._of(other)]
            held = sum(weights.get(one.candidate, 0) for one in alike)
            payoff *= (held * min(len(self.attempts), 8) + 1) / (len(alike) * min(8 / len(self.attempts), 1) + 1)
        return payoff

    def _promise(self, prospect: Prospect, weights: dict[str, float], cost: float) -> float:
        """What its members weigh in the stack and how near it is to the best, per second and per try so far."""
        judged = [one for one in self._of(prospect) if one.verdict]
        if not judged or not prospect.candidate.space:
            return 0.0
        sign = self.session.tables.scoring_metric.sign
        best = max(sign * one.score for one in self.attempts if one.verdict)
        nearness = max(math.exp((sign * one.score - best) / max(one.score_se, 1e-12)) for one in judged)
        paying = sum(weights.get(one.candidate, 0) for one in judged) + 0.3 * nearness + 0.01
        return paying / cost**0.5 / max(self.drawn[prospect.name], 1)

    def next(self, core_seconds: float, first: bool) -> Proposal | None:
        """A candidate that should finish in time: an untried prospect, or else a variation of one that pays."""
        costs, weights = self._costs(), self._weights() if self.attempts else {}
        return self._next_untried(core_seconds, first, costs, weights) or self._next_variation(
            core_seconds, costs, weights
        )

    def _next_untried(
        self, core_seconds: float, first: bool, costs: dict[str, float], weights: dict[str, float]
    ) -> Proposal | None:
        """By gain per second. The `first` is one that is safely within the time or, failing that, the cheapest."""
        judged = {attempt.candidate for attempt in self.attempts if attempt.verdict}
        ready = [prospect for prospect in self.untried if judged.issuperset(prospect.candidate.needs)]
        allowed = core_seconds / SAFETY if first else core_seconds
        fitting = [prospect for prospect in ready if costs[prospect.name] < allowed]
        fitting.sort(key=lambda one: -one.worth(self.traits) * self._payoff(one, weights) / costs[one.name])
        if first and not fitting:
            fitting = sorted(ready, key=lambda one: costs[one.name])
        for prospect in fitting:
            self.untried.remove(prospect)
            if applicant := self._new(prospect.name, prospect.candidate):
                self.drawn[prospect.name] += 1
                return applicant, costs[prospect.name]
        return None

    def _next_variation(
        self, core_seconds: float, costs: dict[str, float], weights: dict[str, float]
    ) -> Proposal | None:
        fitting = [prospect for prospect in self.prospects if costs[prospect.name] < core_seconds]
        promises = [self._promise(prospect, weights, costs[prospect.name]) for prospect in fitting]
        if max(promises, default=0) <= 0:
            return None
        prospect = fitting[int(np.argmax(promises))]
        for _ in range(MOST_DRAWS):
            self.drawn[prospect.name] += 1
            number = self.drawn[prospect.name]
            if applicant := self._new(f"{prospect.name}~{number}", portfolio.variation(prospect, number, self.rng)):
                return applicant, costs[prospect.name]
        return None

    def _new(self, name: str, candidate: Candidate) -> Applicant | None:
        """None if it has been proposed before, or if what it is built on is stale."""
        session, inputs = self.session, []
        if candidate.needs:
            history = session.ledger.history()
            needed = [history.newer_than(history.named(one)) or history.named(one) for one in candidate.needs]
            if session.freshness.stale(needed, history):
                return None
            inputs = [session.workshop.node(attempt, history) for attempt in needed]
        applicant = applicant_for(Named(name, candidate), inputs, session.workshop)
        if applicant.attempt.key in self.proposed:
            return None
        self.proposed.add(applicant.attempt.key)
        return applicant
