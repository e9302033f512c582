"""What commands give back: verdicts, attempts and stack versions. Plain values, so that reading them is quick."""

import statistics
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from html import escape
from typing import Any

from harness.core.formatting import figure, html_table, plus_minus

NOT_NESTED = "inputs not nested"  # the mark of a candidate that is built on an import


class Outcome(StrEnum):
    """How an attempt ended. Each equals its text."""

    ACCEPTED = "accepted"
    WOULD_BE_ACCEPTED = "would be accepted"
    REJECTED = "rejected"
    HELD_BACK = "held back"
    GIVEN_UP = "given up"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Verdict:
    """Whether a candidate helps a stack, with the evidence.

    Attributes:
        accepted: Whether it does.
        reason: Why, in words.
        metric: The name of what the scores measure.
        score: The candidate's own, as a mean over folds.
        score_se: The standard error of its lead over a constant.
        fold_scores: Its own score in each fold.
        stack_before: The stack's CV score without it; None for an empty stack.
        stack_after: The same with it.
        stack_sd: The spread of that across folds.
        gain: What it adds. Positive is better, whatever the metric.
        gain_se: The paired standard error of the gain.
        fold_gains: The gain in each fold.
        spearman: Its rank correlation with each member, by name.
        spearman_stack: The same with the stack's own predictions.
        error_correlation: For amounts, the correlation of its errors with the stack's.
        penalty: The meta-learner's, on both sides.
        margin: The standard errors that the gain had to exceed.
    """

    accepted: bool
    reason: str
    metric: str
    score: float
    score_se: float
    fold_scores: list[float]
    stack_before: float | None
    stack_after: float
    stack_sd: float
    gain: float
    gain_se: float
    fold_gains: list[float]
    spearman: dict[str, float]
    spearman_stack: float | None
    error_correlation: float | None
    penalty: float
    margin: float

    @property
    def nearest(self) -> tuple[str, float] | None:
        """The member that it correlates with most, and how much."""
        return max(self.spearman.items(), key=lambda item: abs(item[1]), default=None)


@dataclass(frozen=True)
class Attempt:
    """One vetting of one candidate. The verdict's figures read as its own attributes, as in `attempt.gain`.

    Attributes:
        candidate: Its name.
        key: A hash of all that shapes its predictions.
        run_id: Its MLflow run; empty if it was skipped.
        origin: "trained", "imported", "blend" or "neutralized".
        family: Its kind of model.
        encoding: Its encoders' names.
        resampler: Its resampler's name.
        verdict: None if it was given up, failed or was skipped.
        error: Why there is no verdict.
        stack_version: The version that it was judged against.
        dry_run: Whether the stack was left alone.
        calibrated: False for imported ranks, scores and hard labels.
        repeated: Whether nothing had changed, so that this is the earlier verdict.
        needed: Whether it was vetted only because another candidate is built on it.
        held_back: Whether it is flipped or a suspected leak. `curate` leaves it out too.
        trusted: Whether that suspicion was overruled.
        tries: It is the best of this many.
        score_pooled: Its own score over all rows at once.
        ranking: Its gini, whatever the metric.
        environments: Its own score in each environment.
        worst_environment: The name of the worst of those.
        discovered: The derived features that most of its folds found, the strongest first.
        given_up: Whether `search` stopped it after its first folds, which showed nothing to add.
        inputs: The run ids of the candidates that it is built on.
        renews: The run id of the attempt that `refit` made it from.
        marks: Doubts that follow it into every stack.
        notes: What else there is to say.
        seconds: Its own share of the clock.
        fit_seconds: Core-seconds inside the model's own fit and predict.
        core_seconds: All of the workers' time, encoding and nested fits included.
    """

    candidate: str
    key: str = ""
    run_id: str = ""
    origin: str = "trained"
    family: str = ""
    encoding: str = ""
    resampler: str = ""
    verdict: Verdict | None = None
    error: str = ""
    stack_version: int = 0
    dry_run: bool = False
    calibrated: bool = True
    repeated: bool = False
    needed: bool = False
    held_back: bool = False
    trusted: bool = False
    tries: int = 1
    score_pooled: float | None = None
    ranking: float | None = None
    environments: dict[str, float] = field(default_factory=dict)
    worst_environment: str | None = None
    discovered: list[str] = field(default_factory=list)
    given_up: bool = False
    inputs: list[str] = field(default_factory=list)
    renews: str = ""
    marks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    fit_seconds: float = 0.0
    core_seconds: float = 0.0

    def __getattr__(self, name: str) -> Any:
        if name not in Verdict.__dataclass_fields__:
            raise AttributeError(f"A vetting result has no attribute {name!r}")
        if self.verdict is None:
            return {"accepted": False, "reason": self.error}.get(name)
        return getattr(self.verdict, name)

    @property
    def outcome(self) -> Outcome:
        """How it ended: accepted, would be accepted, rejected, held back, given up, failed or skipped."""
        if self.given_up:
            return Outcome.GIVEN_UP
        if self.verdict is None:
            return Outcome.FAILED if self.run_id else Outcome.SKIPPED
        if self.held_back:
            return Outcome.HELD_BACK
        if not self.accepted:
            return Outcome.REJECTED
        return Outcome.WOULD_BE_ACCEPTED if self.dry_run else Outcome.ACCEPTED

    @property
    def sentence(self) -> str:
        """The outcome with its reason."""
        return f"{self.outcome.capitalize()}: {self.reason}"

    def flat(self) -> dict[str, Any]:
        """Every field at one level, as `--json` prints it."""
        own = {name: value for name, value in vars(self).items() if name != "verdict"}
        return own | {name: getattr(self, name) for name in Verdict.__dataclass_fields__} | {"outcome": self.outcome}

    def row(self) -> dict[str, str]:
        """The figures that a table of attempts shows."""
        nearest = self.verdict and self.verdict.nearest
        return {
            "candidate": self.candidate,
            "verdict": self.outcome,
            "own score": figure(self.score),
            "gain": plus_minus(self.gain, self.gain_se),
            "nearest member": f"{nearest[0]} ({nearest[1]:.3f})" if nearest else "",
            "seconds": f"{self.seconds:.1f}",
        }

    def _repr_html_(self) -> str:
        return html_table([self.row() | {"why": " ".join([self.reason, *discoveries(self.discovered), *self.notes])}])


class Attempts(list[Attempt]):
    """A list that shows as a table in a notebook."""

    def _repr_html_(self) -> str:
        return html_table([attempt.row() | {"why": attempt.reason} for attempt in self])


@dataclass(frozen=True)
class Member:
    """A candidate in a stack.

    Attributes:
        name: The candidate's.
        run_id: Its MLflow run.
        weight: Of its predictions on the link scale: of its logit, for a binary task.
        marks: Doubts that follow it.
    """

    name: str
    run_id: str
    weight: float
    marks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Assessment:
    """What a stack's CV score leaves out.

    Attributes:
        adjusted: The score of repeating the selection without each fold in turn; None where folds are too few.
        adjusted_se: Its standard error.
        contributions: For each member's name, the score lost without it, and the standard error of that.
    """

    adjusted: float | None
    adjusted_se: float | None
    contributions: dict[str, tuple[float, float]]

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the adjusted score."""
        if self.adjusted is None or self.adjusted_se is None:
            return None
        return self.adjusted - 1.96 * self.adjusted_se, self.adjusted + 1.96 * self.adjusted_se


@dataclass(frozen=True)
class Curation:
    """The latest `curate` in a stack's history, kept so that the selection can be repeated."""

    pool: list[str]  # candidate keys
    max_members: int | None


@dataclass(frozen=True)
class StackVersion:
    """The stack at one point of its history. It never changes.

    Attributes:
        version: Its number; 0 is the empty stack.
        run_id: Its MLflow run.
        parent: The run of the version before.
        change: What made it, in words.
        members: The candidates that predict.
        advisers: The run ids of candidates that `curate` dropped, and that still shape the weights.
        intercept: The meta-learner's, for each output.
        penalty: The meta-learner's.
        non_negative: Whether weights are kept at or above zero.
        fold_scores: Its CV score in each fold.
        environments: Its CV score in each environment.
        worst_environment: The name of the worst of those.
        joined: The attempt that made it, if one did. They are committed together, so that no crash can part them.
        curation: The latest `curate` in its history.
        removed: The keys of candidates that were taken out.
        renewed: The run ids of attempts that `refit` has put in the place of older ones.
        stale: The names of members that were stale already when it was made.
        assessment: Its adjusted score and its members' contributions, where they have been worked out.
    """

    version: int = 0
    run_id: str = ""
    parent: str = ""
    change: str = ""
    members: list[Member] = field(default_factory=list)
    advisers: list[str] = field(default_factory=list)
    intercept: list[float] = field(default_factory=list)
    penalty: float = 1.0
    non_negative: bool = False
    fold_scores: list[float] = field(default_factory=list)
    environments: dict[str, float] = field(default_factory=dict)
    worst_environment: str | None = None
    joined: Attempt | None = None
    curation: Curation | None = None
    removed: list[str] = field(default_factory=list)
    renewed: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    assessment: Assessment | None = None

    @property
    def score(self) -> float | None:
        """Its CV score, as a mean over folds."""
        return statistics.fmean(self.fold_scores) if self.members else None

    @property
    def score_sd(self) -> float | None:
        """The spread of that across folds."""
        return spread(self.fold_scores) if self.members else None

    def rows(self) -> list[dict[str, str]]:
        """The figures that a table of members shows."""
        rows = [{"member": member.name, "weight": f"{member.weight:+.3f}"} for member in self.members]
        for row, member in zip(rows, self.members):
            if self.assessment:
                row["loss without it"] = plus_minus(*self.assessment.contributions[member.name])
            if any(other.marks for other in self.members):
                row["marks"] = ", ".join(member.marks)
        return rows


@dataclass(frozen=True)
class Status:
    """The stack and every candidate. `version`, `members`, `score`, `score_sd` and `assessment` are the stack's.

    Attributes:
        stack: The latest version.
        metric: The name of what the scores measure.
        attempts: The latest of each candidate.
        holdout_looks: How often the holdout has been scored.
        stale: For each member whose columns have changed or been dropped, their names.
        notes: What else there is to say.
    """

    stack: StackVersion
    metric: str
    attempts: Attempts
    holdout_looks: int = 0
    stale: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __getattr__(self, name: str) -> Any:
        if name not in ("version", "members", "score", "score_sd", "assessment"):
            raise AttributeError(f"A status has no attribute {name!r}")
        return getattr(self.stack, name)

    @property
    def vetted(self) -> int:
        """How many candidates have a verdict."""
        return sum(attempt.verdict is not None for attempt in self.attempts)

    @property
    def discovered(self) -> list[str]:
        """The derived features that any candidate's folds agree on, the members' first."""
        members = {member.run_id for member in self.members}
        in_order = sorted(self.attempts, key=lambda attempt: attempt.run_id not in members)
        return list(dict.fromkeys(name for attempt in in_order for name in attempt.discovered))

    @property
    def headline(self) -> str:
        """The stack in a line."""
        if not self.members:
            return f"The stack is empty; {self.vetted} vetted."
        text = (
            f"Stack v{self.version}: CV {self.metric} {figure(self.score)} (fold sd {figure(self.score_sd)}), "
            f"{len(self.members)} of {self.vetted} vetted."
        )
        if self.assessment and self.assessment.interval:
            low, high = map(figure, self.assessment.interval)
            text += f" Selection-adjusted {figure(self.assessment.adjusted)} (95% interval {low} to {high})."
        return text

    def flat(self) -> dict[str, Any]:
        """What `--json` prints."""
        assessment = self.assessment or Assessment(None, None, {})
        return {
            "version": self.version,
            "metric": self.metric,
            "score": self.score,
            "score_sd": self.score_sd,
            "members": [
                asdict(member) | {"contribution": assessment.contributions.get(member.name, [None])[0]}
                for member in self.members
            ],
            "vetted": self.vetted,
            "adjusted_score": assessment.adjusted,
            "adjusted_interval": assessment.interval,
            "penalty": self.stack.penalty,
            "environments": self.stack.environments,
            "worst_environment": self.stack.worst_environment,
            "holdout_looks": self.holdout_looks,
            "stale": self.stale,
            "discovered": self.discovered,
            "notes": self.notes,
            "candidates": [
                {name: getattr(one, name) for name in ("candidate", "outcome", "score", "gain", "run_id")}
                for one in self.attempts
            ],
        }

    def _repr_html_(self) -> str:
        headline = escape(" ".join([self.headline, *discoveries(self.discovered), *self.notes]))
        return f"<p>{headline}</p>{html_table(self.stack.rows())}{self.attempts._repr_html_()}"


@dataclass(frozen=True)
class Evaluation:
    """Scores on labelled rows.

    Attributes:
        metric: The name of what the scores measure.
        score: That of the stack, or of the one candidate.
        score_se: Its standard error.
        rows: How many were scored.
        members: Each member's own score, by name.
        best_member: The name of the best of those.
        lead: The score's lead over that member's. Positive is better.
        lead_se: The paired standard error of the lead.
        environments: The score in each environment.
        worst_environment: The name of the worst of those.
        holdout_looks: If holdout rows were scored, how often that has now happened.
        in_sample: How many of the rows the models were trained on.
        notes: What else there is to say.
    """

    metric: str
    score: float
    score_se: float
    rows: int
    members: dict[str, float]
    best_member: str
    lead: float
    lead_se: float
    environments: dict[str, float]
    worst_environment: str | None
    holdout_looks: int | None = None
    in_sample: int = 0
    notes: list[str] = field(default_factory=list)

    def table(self) -> list[dict[str, str]]:
        """The figures that a table of members shows."""
        return [{"member": name, self.metric: figure(score)} for name, score in self.members.items()]

    @property
    def headline(self) -> str:
        """The score in a line."""
        return f"{self.metric} {figure(self.score)} ± {figure(self.score_se)} on {self.rows:,} rows."

    def _repr_html_(self) -> str:
        environments = [{"environment": name, self.metric: figure(score)} for name, score in self.environments.items()]
        headline = escape(" ".join([self.headline, *self.notes]))
        return f"<p>{headline}</p>{html_table(self.table())}{html_table(environments)}"


def discoveries(names: list[str], most: int = 8) -> list[str]:
    """A sentence that lists the first derived features, or none if there are none."""
    more = f"; and {len(names) - most} more" if len(names) > most else ""
    return [f"Discovered: {'; '.join(names[:most])}{more}."] if names else []


def spread(scores: list[float]) -> float:
    return statistics.stdev(scores) if len(scores) > 1 else 0.0
