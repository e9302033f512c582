"""What is recorded: verdicts, attempts and stack versions. Plain values, so that reading them is quick."""

import statistics
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any

from harness.core.formatting import figure, html_table, plus_minus


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    metric: str
    score: float  # the candidate's own, as a mean over folds
    score_se: float
    fold_scores: list[float]
    stack_before: float | None
    stack_after: float
    stack_sd: float  # across folds, with the candidate
    gain: float  # positive is better, whatever the metric
    gain_se: float
    fold_gains: list[float]
    spearman: dict[str, float]
    spearman_stack: float | None
    error_correlation: float | None  # regression: its errors against the stack's
    penalty: float
    margin: float

    @property
    def nearest(self) -> tuple[str, float] | None:
        return max(self.spearman.items(), key=lambda item: abs(item[1]), default=None)


@dataclass(frozen=True)
class Attempt:
    """One vetting of one candidate. The verdict's figures read as its own attributes."""

    candidate: str
    key: str = ""
    run_id: str = ""
    origin: str = "trained"  # or imported, blend, neutralized
    family: str = ""
    encoding: str = ""
    resampler: str = ""
    verdict: Verdict | None = None
    error: str = ""  # why there is no verdict
    stack_version: int = 0  # the version that it was judged against
    dry_run: bool = False
    calibrated: bool = True  # see Predictions
    repeated: bool = False  # nothing had changed, so this is the earlier verdict
    held_back: bool = False  # flipped or a suspected leak: `curate` leaves it out too
    tries: int = 1  # it is the best of this many
    score_pooled: float | None = None  # over all rows at once
    ranking: float | None = None  # gini whatever the metric, to compare imported with trained candidates
    environments: dict[str, float] = field(default_factory=dict)
    worst_environment: str | None = None
    parts: list[str] = field(default_factory=list)  # run ids that a blend is made of
    marks: list[str] = field(default_factory=list)  # doubts that follow it into every stack
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    fit_seconds: float = 0.0  # core-seconds inside the model's own fit and predict
    core_seconds: float = 0.0  # all of the workers' time, encoding included

    def __getattr__(self, name: str) -> Any:
        if name not in Verdict.__dataclass_fields__:
            raise AttributeError(f"A vetting result has no attribute {name!r}")
        if self.verdict is None:
            return {"accepted": False, "reason": self.error}.get(name)
        return getattr(self.verdict, name)

    @property
    def outcome(self) -> str:
        if self.verdict is None:
            return "failed" if self.run_id else "skipped"
        if self.held_back:
            return "held back"
        if self.accepted:
            return "would be accepted" if self.dry_run else "accepted"
        return "rejected"

    @property
    def sentence(self) -> str:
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
        return html_table([self.row() | {"why": " ".join([self.reason, *self.notes])}])

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Attempt":
        values = values | {"verdict": values["verdict"] and Verdict(**values["verdict"])}
        return cls(**values)


class Attempts(list[Attempt]):
    def _repr_html_(self) -> str:
        return html_table([attempt.row() | {"why": attempt.reason} for attempt in self])


@dataclass(frozen=True)
class Member:
    name: str
    run_id: str
    weight: float  # on the link scale: of its logit, for a binary task
    marks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Assessment:
    """What a stack's CV score leaves out."""

    adjusted: float | None  # None where there are too few folds to nest
    adjusted_se: float | None
    contributions: dict[str, tuple[float, float]]  # member → (loss without it, standard error)

    @property
    def interval(self) -> tuple[float, float] | None:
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
    """One immutable version. Version 0 is the empty stack."""

    version: int = 0
    run_id: str = ""
    parent: str = ""
    change: str = ""
    members: list[Member] = field(default_factory=list)
    advisers: list[str] = field(default_factory=list)  # run ids of dropped candidates that shape the weights
    intercept: list[float] = field(default_factory=list)
    penalty: float = 1.0
    non_negative: bool = False
    fold_scores: list[float] = field(default_factory=list)
    environments: dict[str, float] = field(default_factory=dict)
    worst_environment: str | None = None
    joined: Attempt | None = None  # committed with the stack, so that a crash can't part the two
    curation: Curation | None = None
    removed: list[str] = field(default_factory=list)  # keys that the user took out
    assessment: Assessment | None = None

    @property
    def score(self) -> float | None:
        return statistics.fmean(self.fold_scores) if self.members else None

    @property
    def score_sd(self) -> float | None:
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

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "StackVersion":
        nested: dict[str, Any] = {
            "members": [Member(**member) for member in values["members"]],
            "joined": values["joined"] and Attempt.from_dict(values["joined"]),
            "curation": values["curation"] and Curation(**values["curation"]),
            "assessment": values["assessment"] and Assessment(**values["assessment"]),
        }
        return cls(**values | nested)


@dataclass(frozen=True)
class Status:
    """The current stack, and the latest attempt of every candidate. The stack's fields read as its own."""

    stack: StackVersion
    metric: str
    attempts: Attempts
    holdout_looks: int = 0
    notes: list[str] = field(default_factory=list)

    def __getattr__(self, name: str) -> Any:
        if name not in ("version", "members", "score", "score_sd", "assessment"):
            raise AttributeError(f"A status has no attribute {name!r}")
        return getattr(self.stack, name)

    @property
    def vetted(self) -> int:
        return sum(attempt.verdict is not None for attempt in self.attempts)

    @property
    def headline(self) -> str:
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
            "notes": self.notes,
            "candidates": [
                {name: getattr(one, name) for name in ("candidate", "outcome", "score", "gain", "run_id")}
                for one in self.attempts
            ],
        }

    def _repr_html_(self) -> str:
        headline = escape(" ".join([self.headline, *self.notes]))
        return f"<p>{headline}</p>{html_table(self.stack.rows())}{self.attempts._repr_html_()}"


@dataclass(frozen=True)
class Evaluation:
    """Scores on labelled rows that no fit has seen."""

    metric: str
    score: float
    score_se: float
    rows: int
    members: dict[str, float]
    best_member: str
    lead: float  # over the best member; positive is better
    lead_se: float
    environments: dict[str, float]
    worst_environment: str | None
    holdout_looks: int | None = None

    def table(self) -> list[dict[str, str]]:
        return [{"member": name, self.metric: figure(score)} for name, score in self.members.items()]

    @property
    def headline(self) -> str:
        return f"{self.metric} {figure(self.score)} ± {figure(self.score_se)} on {self.rows:,} rows."

    def _repr_html_(self) -> str:
        environments = [{"environment": name, self.metric: figure(score)} for name, score in self.environments.items()]
        return f"<p>{escape(self.headline)}</p>{html_table(self.table())}{html_table(environments)}"


def spread(scores: list[float]) -> float:
    return statistics.stdev(scores) if len(scores) > 1 else 0.0
