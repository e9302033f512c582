"""Why imported predictions may be too good, or point the wrong way."""

from harness.core.results import Attempt
from harness.session import Session
from harness.storage.history import History

NEAR_PERFECT = {"binary": 0.99, "multiclass": 0.99, "regression": 0.999}  # in gini, whatever the metric


def far_above(gini: float, best_trained: float, error: float) -> bool:
    """Beyond chance, and half as much again or with under a third of the pairs that the best one gets wrong."""
    return gini - best_trained > 5 * error and (
        gini > 1.5 * best_trained + 3 * error or 1 - gini < (1 - best_trained) / 3
    )


def suspicion(session: Session, attempt: Attempt, history: History, trusted: bool) -> str | None:
    target, gini = session.problem.target, attempt.ranking or 0.0
    error = session.gini_error
    if gini < -3 * error and gini < -0.02 and not trusted:
        way_out = "Check the order of its classes, or its sign."
        if target.task.kind == "binary":
            way_out = f"It seems to give the probability of {target.task.classes[0]!r}: save 1 − p, and vet that."
        return f"it is flipped, with a gini of {gini:.3f}. {way_out}"
    trained = [
        other.ranking for other in history.attempts.values() if other.origin == "trained" and other.ranking is not None
    ]
    best = max(trained, default=None)
    way_out = "In-sample predictions, or ones that saw the label, look like this. If it is honest, add --trust."
    if trusted or (best is not None and gini <= best + error):
        return None
    if gini > NEAR_PERFECT[target.task.kind]:
        return f"it is a suspected leak: a gini of {gini:.4f} is near perfect. {way_out}"
    if best is not None and far_above(gini, max(best, 0), error):
        return f"it is a suspected leak: its gini of {gini:.3f} is far above any trained here, {best:.3f}. {way_out}"
    return None
