"""A node of the tree of predictors. Whatever differs between kinds of candidate is a method here.

To add a kind, subclass `Node` in a file of its own, and list it in `kinds.py`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.core.target import Task
from harness.parts.part import State
from harness.recipes.base import Recipe

if TYPE_CHECKING:
    from harness.session.workshop import Workshop
    from harness.training.crossval import CrossValidation
    from harness.training.nesting import Split


@dataclass(frozen=True)
class Batch:
    """Some new rows, as one node gets them. Predictions are rows × outputs, per unit of exposure."""

    columns: pd.DataFrame  # those that the node reads, typed by its own schema
    inputs: Sequence[np.ndarray]  # its inputs' predictions
    brought: np.ndarray | None = None  # for a node with no model: its predictions, as they were imported
    exposure: np.ndarray | None = None
    cores: int = 1


@dataclass
class Applicant:
    """A candidate on its way to the judge. It has `predictions`, or the `training` that will give them."""

    attempt: Attempt  # as far as it is known before the verdict
    make_node: Callable[[], "Node"]  # complete once it has been trained
    predictions: Predictions | None = None
    training: "CrossValidation | None" = None
    params: dict[str, Any] = field(default_factory=dict)  # of its MLflow run
    files: dict[str, str] = field(default_factory=dict)  # texts for that run
    doubt: str | None = None  # why it is to be held back, whatever its OOF predictions show


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """A predictor, with the predictors that it is built on. A subclass's fields are its stored form."""

    kind: ClassVar[str]  # its name in the record
    recipe_type: ClassVar[type[Recipe] | None] = None  # the recipes that `build` takes
    has_model: ClassVar[bool] = True  # whether it can predict rows that it has never met
    is_trained: ClassVar[bool] = False  # whether it was fitted to the labels here, and so shows what can be reached

    task: Task
    attempt: Attempt = Attempt("")
    inputs: tuple["Node", ...] = ()
    schema: list[State] = field(default_factory=list)  # how it reads each column that it reads itself
    hashes: dict[str, str] = field(default_factory=dict)  # of those columns' training values

    @property
    def name(self) -> str:
        return self.attempt.candidate

    @property
    def run_id(self) -> str:
        return self.attempt.run_id

    @property
    def columns(self) -> list[str]:
        """The table's columns that it reads itself."""
        return [column["name"] for column in self.schema]

    @property
    def may_leak(self) -> bool:
        """Whether its own OOF predictions could have seen their labels without our knowing."""
        return False

    def walk(self) -> Iterator["Node"]:
        """Every node of its tree, once. Each comes after its inputs."""
        seen: set[str] = set()

        def visit(node: Node) -> Iterator[Node]:
            if node.run_id not in seen:
                seen.add(node.run_id)
                for one in node.inputs:
                    yield from visit(one)
                yield node

        return visit(self)

    def itself(self) -> Self:
        """For an `Applicant` whose node is complete from the start."""
        return self

    def stored(self) -> State:
        """Its own state as plain data, which its class takes back as keywords."""
        names = [one.name for one in fields(self) if one.name not in ("task", "attempt", "inputs")]
        return {name: getattr(self, name) for name in names}

    def libraries(self) -> tuple[set[str], set[str]]:
        """The distributions, and the further top-level modules, that its `predict` needs."""
        return set(), set()

    def load(self) -> None:
        """Gets ready to predict, or refuses to."""

    def predict(self, batch: Batch) -> np.ndarray:
        """Rows × outputs, per unit of exposure."""
        raise NotImplementedError

    @classmethod
    def build(cls, recipe: Any, inputs: Sequence["Node"], workshop: "Workshop") -> Applicant:
        """A candidate from its recipe, given a node for each of the recipe's `needs`."""
        raise NotImplementedError

    def renew(self, inputs: Sequence["Node"], workshop: "Workshop") -> Applicant | None:
        """The same recipe on the table as it is now, and on these inputs. None if there is nothing to make again."""
        return None

    def replay(self, splits: Sequence["Split"], workshop: "Workshop") -> list[np.ndarray]:
        """For each split, its wanted rows' predictions had only its training rows been learnt from."""
        raise NotImplementedError

    def with_fits(self, workshop: "Workshop", keep: bool) -> Self:
        """With all that its own `predict` needs. `keep` also stores that in the record."""
        return self


def weighted_sum(weights: Sequence[float], predictions: Sequence[np.ndarray]) -> np.ndarray:
    return np.sum([weight * one.astype(np.float64) for weight, one in zip(weights, predictions)], axis=0)


def with_inputs_from(node: Node, by_run_id: Mapping[str, Node]) -> tuple[Node, ...]:
    """What stands for each of a node's inputs."""
    return tuple(by_run_id[one.run_id] for one in node.inputs)
