"""Results as text, for people, and as JSON Lines, for programs."""

import json
import re
from typing import Any

from harness.core.formatting import figure, plus_minus
from harness.core.results import Attempt, Evaluation, Status, discoveries


def as_json(values: dict[str, Any]) -> str:
    return json.dumps(values, allow_nan=False)


def printable(text: str) -> str:
    """A name from a file must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def table(rows: list[dict[str, str]]) -> list[str]:
    if not rows:
        return []
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    return [
        "  " + "  ".join(row[name].ljust(width) for name, width in widths.items()).rstrip()
        for row in [{name: name for name in widths}, *rows]
    ]


def environments(scores: dict[str, float], worst: str | None) -> str:
    shown = ", ".join(f"{name} {figure(score)}" for name, score in list(scores.items())[:12]) + (
        ", …" if len(scores) > 12 else ""
    )
    return f"{shown}; worst: {worst} {figure(scores[worst or ''])}"


def attempt_text(attempt: Attempt, link: str | None) -> str:
    lines = [f"{attempt.candidate}: {attempt.outcome.upper()}, {attempt.reason}"]
    if verdict := attempt.verdict:
        before = "empty" if verdict.stack_before is None else figure(verdict.stack_before)
        facts = {"own": f"{verdict.metric} {figure(verdict.score)}"}
        if verdict.nearest:
            facts["nearest"] = (
                f"{verdict.nearest[0]}, rho {verdict.nearest[1]:.3f} (with the stack {verdict.spearman_stack:.3f})"
            )
        if verdict.error_correlation is not None:
            facts["errors"] = f"correlate {verdict.error_correlation:.3f} with the stack's"
        facts["stack"] = f"{before} → {figure(verdict.stack_after)} (fold sd {figure(verdict.stack_sd)})"
        facts["gain"] = plus_minus(verdict.gain, verdict.gain_se)
        if attempt.environments:
            facts["by env"] = environments(attempt.environments, attempt.worst_environment)
        lines += [f"  {name:<8} {text}" for name, text in facts.items()]
    lines += [f"  {'' if place else 'found':<8} {name}" for place, name in enumerate(attempt.discovered)]
    lines += [f"  note     {note}" for note in [*attempt.notes, *(f"Marked: {mark}." for mark in attempt.marks)]]
    return "\n".join(lines + ([f"  run      {attempt.seconds:.1f} s, {link}"] if link else []))


def attempt_line(attempt: Attempt) -> str:
    figures = (
        f"{figure(attempt.score)}  gain {plus_minus(attempt.gain, attempt.gain_se)}"
        if attempt.verdict
        else attempt.error
    )
    return f"{attempt.candidate:<28} {attempt.outcome:<9} {figures}"


def status_text(status: Status, with_attempts: bool) -> str:
    lines = [status.headline, *table(status.stack.rows())]
    if status.stack.environments:
        lines.append(f"By environment: {environments(status.stack.environments, status.stack.worst_environment)}")
    lines += discoveries(status.discovered)
    if status.members:
        lines.append(
            "CV flatters a stack"
            + (
                "; only a holdout is unbiased."
                if status.assessment
                else ": `harness status --adjusted` allows for the selection."
            )
        )
    if status.holdout_looks:
        lines.append(f"The holdout has been looked at {status.holdout_looks} time(s).")
    if with_attempts and status.attempts:
        lines += ["", *table([attempt.row() for attempt in status.attempts])]
    return "\n".join([*lines, *status.notes])


def evaluation_text(result: Evaluation) -> str:
    lines = [result.headline, *result.notes]
    if len(result.members) > 1:
        lines += [
            f"Against its best member, {result.best_member}: {plus_minus(result.lead, result.lead_se)}.",
            *table(result.table()),
        ]
    if result.environments:
        lines.append(f"By environment: {environments(result.environments, result.worst_environment)}")
    if result.holdout_looks:
        lines.append(f"This is look {result.holdout_looks} at the holdout. Choices made on it wear it out.")
    return "\n".join(lines)
