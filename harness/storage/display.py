"""How runs look in the MLflow UI: their columns, descriptions and picture."""

import json
import re
import time
from html import escape
from typing import Any

from harness.core.formatting import figure, plus_minus
from harness.core.results import Attempt, StackVersion, discoveries

NOTE = "mlflow.note.content"
VIEW = "verdicts"  # a saved view of the table of runs: the UI shows no metric or tag until it is told to
_COLUMNS = [
    "tags.`verdict`",
    *(f"metrics.`{name}`" for name in ("score", "gain", "gain_se", "nearest_rho")),
    *(f"tags.`{name}`" for name in ("family", "encoding", "resampler")),
    "metrics.`seconds`",
]
MOST_BARS = 12


def _text(text: str) -> str:
    """Descriptions are Markdown, in which users' names must stay text."""
    return re.sub(r"[&<>`*\[\]\\|~$]|://|(?<!\w)_", lambda found: "".join(f"&#{ord(sign)};" for sign in found[0]), text)


def experiment_note(identity: dict[str, Any], link: str) -> str:
    """A bare `mlflow ui` opens an experiment on its GenAI page, where this link is what shows."""
    about = f"Candidates for a stack that predicts {identity['settings']['target']}, by {identity['metric']}."
    return f"{_text(about)} **[Open the table of verdicts]({link})**"


def experiment_tags() -> dict[str, str]:
    widths = dict.fromkeys(_COLUMNS, 100) | {"attributes.`Run Name`": 190, "attributes.`Created`": 150}
    state = json.dumps(
        {"selectedColumns": _COLUMNS, "columnOrder": list(widths)[-2:] + _COLUMNS, "columnWidths": widths}
    )
    return {
        f"mlflow.sharedViewState.{VIEW}": json.dumps(
            {"name": "Verdicts", "createdAt": int(time.time() * 1000), "state": state}
        ),
        "mlflow.experimentKind": "custom_model_development",
    }


def workspace_tags() -> dict[str, str]:
    return {
        NOTE: "The metric `stack_score` charts the stack over its versions. The artifact holds ids, labels and folds."
    }


def attempt_tags(attempt: Attempt) -> dict[str, str]:
    nearest = attempt.verdict and attempt.verdict.nearest
    figures = (
        f" Own {attempt.metric} {figure(attempt.score)}, gain {plus_minus(attempt.gain, attempt.gain_se)}."
        if attempt.verdict
        else ""
    )
    closest = f" Nearest member: {nearest[0]}, rho {nearest[1]:.3f}." if nearest else ""
    tags = {
        "mlflow.runName": attempt.candidate[:240],
        NOTE: _text(" ".join([attempt.sentence + figures + closest, *discoveries(attempt.discovered), *attempt.notes])),
        # Source is the one column of text that the UI shows unasked.
        "mlflow.source.name": f"{attempt.outcome} {figure(attempt.gain, '+')}".strip(),
        "verdict": str(attempt.outcome),
        "family": attempt.family,
        "encoding": attempt.encoding,
        "resampler": attempt.resampler,
        "discovered": "; ".join(attempt.discovered),
        "nearest": nearest[0] if nearest else "",
    }
    return {name: value for name, value in tags.items() if value}


def discarded_tags() -> dict[str, str]:
    return {"verdict": "discarded", "mlflow.source.name": "discarded"}


def attempt_metrics(attempt: Attempt) -> dict[str, Any]:
    times = {"seconds": round(attempt.seconds, 2), "fit_seconds": round(attempt.fit_seconds, 2)}
    if attempt.verdict is None:
        return times
    names = ("score", "score_pooled", "gain", "gain_se", "stack_before", "stack_after", "spearman_stack")
    return (
        times
        | {name: getattr(attempt, name) for name in names}
        | {"fold_score": attempt.fold_scores, "fold_gain": attempt.fold_gains}
        | {"nearest_rho": attempt.verdict.nearest and attempt.verdict.nearest[1]}
        | {f"spearman.{name}": rho for name, rho in attempt.spearman.items()}
        | {f"environment.{name}": score for name, score in list(attempt.environments.items())[:100]}
    )


def stack_fields(stack: StackVersion) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    """Parameters, metrics and tags."""
    members = ", ".join(f"{member.name} ({member.weight:+.3f})" for member in stack.members)
    metrics: dict[str, Any] = {"score": stack.score, "score_sd": stack.score_sd, "members": len(stack.members)}
    metrics |= {"fold_score": stack.fold_scores, "adjusted_score": stack.assessment and stack.assessment.adjusted}
    marks = sorted({mark for member in stack.members for mark in member.marks})
    tags = {NOTE: _text(f"Version {stack.version}: {stack.change}. Members: {members or 'none'}.")}
    return (
        {"version": stack.version, "penalty": stack.penalty, "members": members},
        metrics,
        tags | ({"marks": ", ".join(marks)} if marks else {}),
    )


def picture(attempt: Attempt) -> str:
    """Correlations and fold gains as SVG. Importing a plotting library would cost more than a small vet."""
    heading = escape(f"{attempt.candidate}: {attempt.outcome}")
    nearest = sorted(attempt.spearman.items(), key=lambda item: -abs(item[1]))[:MOST_BARS]
    correlations = ([("the stack", attempt.spearman_stack)] if nearest else []) + nearest
    gains = [(f"fold {number}", gain) for number, gain in enumerate(attempt.fold_gains[:20])]
    shapes, top = (
        [f'<text x="16" y="26" font-size="16" font-weight="bold">{heading}</text>'],
        56,
    )
    for title, bars, reach in (
        ("Spearman correlation with", correlations, 1.0),
        (
            f"Gain in {attempt.metric}: {plus_minus(attempt.gain, attempt.gain_se)}",
            gains,
            max(abs(gain) for _, gain in gains) or 1.0,
        ),
    ):
        if bars:
            shapes += _panel(title, bars, reach, top)
            top += 22 * len(bars) + 40
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{top - 20}" font-family="sans-serif" '
        'font-size="13">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(shapes)}</svg>'
    )


def _panel(title: str, bars: list[tuple[str, float]], reach: float, top: int) -> list[str]:
    zero, length = (400, 170) if any(value < 0 for _, value in bars) else (230, 340)
    shapes = [f'<text x="16" y="{top}" font-weight="bold">{escape(title)}</text>']
    for place, (name, value) in enumerate(bars):
        y, width = top + 10 + 22 * place, abs(value) / reach * length
        shapes += [
            f'<text x="220" y="{y + 13}" text-anchor="end">{escape(name[:30])}</text>',
            f'<rect x="{zero - width * (value < 0):.1f}" y="{y}" width="{width:.1f}" height="17" '
            f'fill="{"#d55e00" if value < 0 else "#0072b2"}"/>',
            f'<text x="664" y="{y + 13}" text-anchor="end">{figure(value, "+")}</text>',
        ]
    return [*shapes, f'<path d="M{zero} {top + 7}v{22 * len(bars)}" stroke="#555"/>']
