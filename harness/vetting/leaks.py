"""Why OOF predictions that weren't all our own work may be too good, or point the wrong way."""

from contextlib import suppress

from harness.core.errors import Damaged
from harness.core.results import Attempt
from harness.prediction.kinds import KINDS
from harness.prediction.node import Node
from harness.session import Session
from harness.storage.history import History

NEAR_PERFECT = {"binary": 0.99, "multiclass": 0.99, "regression": 0.999}  # in gini, whatever the metric


def far_above(gini: float, best_trained: float, error: float) -> bool:
    """Beyond chance, and half as much again or with under a third of the pairs that the best one gets wrong."""
    is_beyond_chance = gini - best_trained > 5 * error
    return is_beyond_chance and (gini > 1.5 * best_trained + 3 * error or 1 - gini < (1 - best_trained) / 3)


def suspicion(
    session: Session, attempt: Attempt, node: Node, history: History, reached: float | None = None
) -> str | None:
    """Why the attempt is to be held back, if it is. `node` is its own, and `reached` a gini that is taken as honest."""
    if not node.may_leak:
        return None
    task, gini, error = node.task, attempt.ranking or 0.0, session.stacks.gini_error
    if gini < -3 * error and gini < -0.02:
        way_out = "Check the order of its classes, or its sign."
        if task.kind == "binary":
            way_out = f"It seems to give the probability of {task.classes[0]!r}: give 1 − p, and vet that."
        return f"it is flipped, with a gini of {gini:.3f}. {way_out}"
    best = max((one for one in (best_trained(session, history), reached) if one is not None), default=None)
    if best is not None and gini <= best + error:
        return None
    cause = "In-sample predictions, or ones that saw the label, look like this."
    if node.is_trained:
        cause = "Code that holds something learnt from the whole table's labels, such as target means, looks like this."
    way_out = f"{cause} If it is honest, add --trust."
    if gini > NEAR_PERFECT[task.kind]:
        return f"it is a suspected leak: a gini of {gini:.4f} is near perfect. {way_out}"
    if best is not None and far_above(gini, max(best, 0), error):
        return f"it is a suspected leak: its gini of {gini:.3f} is far above any trained here, {best:.3f}. {way_out}"
    return None


def best_trained(session: Session, history: History) -> float | None:
    """The best gini that is known to be within reach: a member's, or that of a candidate with no code of the user's.

    Others with such code count only where there is nothing else, since a leak's near copies pass while it is a member.
    """
    members, fallback = history.members(), None
    for attempt in sorted(_in_good_standing(history), key=lambda attempt: -(attempt.ranking or 0.0)):
        with suppress(Damaged):
            if session.freshness.stale([attempt], history):
                continue
            if attempt in members or not any(node.may_leak for node in session.workshop.node(attempt, history).walk()):
                return attempt.ranking
            if fallback is None and not attempt.trusted:
                fallback = attempt.ranking
    return fallback


def _in_good_standing(history: History) -> list[Attempt]:
    """The trained candidates that rest on nothing that was held back, removed or reverted."""
    in_stack = {attempt.key for attempt in (*history.members(), *history.advisers())}
    once_joined = {stack.joined.key for stack in history.stacks if stack.joined}
    out = (once_joined - in_stack) | set(history.stack.removed)
    return [
        attempt
        for attempt in history.latest
        if attempt.verdict
        and KINDS[attempt.origin].is_trained
        and not any(one.held_back or one.key in out for one in history.tree(attempt))
    ]
