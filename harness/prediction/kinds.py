"""The kinds of node, and a whole tree of them as plain data."""

from harness.core.errors import UserError
from harness.core.results import Attempt
from harness.core.target import Task
from harness.parts.part import State
from harness.prediction.blended import Blended
from harness.prediction.imported import Imported
from harness.prediction.neutral import Neutral
from harness.prediction.node import Node
from harness.prediction.stacked import Stacked
from harness.prediction.trained import Trained
from harness.recipes.base import Recipe

KINDS: dict[str, type[Node]] = {one.kind: one for one in (Trained, Imported, Blended, Neutral, Stacked)}


def kind_that_builds(recipe: Recipe) -> type[Node]:
    for kind in KINDS.values():
        if kind.recipe_type and isinstance(recipe, kind.recipe_type):
            return kind
    raise UserError(f"A {type(recipe).__name__} can't be vetted. Use a Candidate, a Blend or a Neutralized.")


def tree_as_data(root: Node) -> list[State]:
    """Its nodes, with the root last. Of their attempts only the names are kept."""
    return [
        {
            "kind": node.kind,
            "name": node.name,
            "run_id": node.run_id,
            "inputs": [one.run_id for one in node.inputs],
            "state": node.stored(),
        }
        for node in root.walk()
    ]


def tree_from_data(data: list[State], task: Task) -> Node:
    nodes: dict[str, Node] = {}
    for one in data:
        attempt = Attempt(one["name"], run_id=one["run_id"])
        inputs = tuple(nodes[run_id] for run_id in one["inputs"])
        nodes[attempt.run_id] = KINDS[one["kind"]](task=task, attempt=attempt, inputs=inputs, **one["state"])
    return nodes[data[-1]["run_id"]]
