"""A kind of node that harness has never heard of needs its own code and one line of `kinds.py`, and nothing else."""

from dataclasses import dataclass

import numpy as np
import pytest

from harness import Candidate, UserError, models
from harness.core.files import hash_of
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.prediction import kinds
from harness.prediction.node import Applicant, Node
from harness.prediction.predictor import Predictor
from harness.recipes.base import Recipe
from harness.session import Session
from harness.workflows.choice import Request, predictor_for
from tests.support import LINEAR, TREES, configure, make_table


@dataclass(frozen=True)
class Highest(Recipe):
    of: tuple[str, ...]
    name: str | None = None

    @property
    def needs(self):
        return self.of


@dataclass(frozen=True, eq=False, kw_only=True)
class Maximum(Node):
    kind = "maximum"
    recipe_type = Highest

    def predict(self, batch):
        return np.max(batch.inputs, axis=0)

    @classmethod
    def build(cls, recipe, inputs, workshop):
        oof = np.max([workshop.rates(one) for one in inputs], axis=0)
        return Applicant(Attempt("", hash_of(oof)), cls(task=workshop.task).itself, Predictions(oof))

    def renew(self, inputs, workshop):
        return self.build(None, inputs, workshop)

    def replay(self, splits, workshop):
        return [np.max(found, axis=0) for found in zip(*(one.replay(splits, workshop) for one in self.inputs))]


def test_it_is_vetted_built_on_stored_watched_and_refitted(workspace, monkeypatch):
    monkeypatch.setitem(kinds.KINDS, Maximum.kind, Maximum)
    workspace.vet(LINEAR, TREES, dry_run=True)
    assert workspace.vet(Highest(("linear", "trees"))).accepted
    assert workspace.vet(Candidate(models.Logistic(C=1.0), inputs=["highest"]), dry_run=True).score > 0.5

    def is_the_maximum():
        linear, trees, highest = (workspace.predict(candidate=name)["y"] for name in ("linear", "trees", "highest"))
        return highest.equals(np.maximum(linear, trees))

    assert is_the_maximum()
    exported = Predictor.from_stored(predictor_for(Session(workspace.root), Request()).stored())
    assert exported.predict(make_table(300, seed=1)).equals(workspace.predict())
    configure(workspace, drop=["city"])
    with pytest.raises(UserError, match="'city'.*'highest'"):
        workspace.predict()
    assert [member.name for member in workspace.refit().members] == ["highest"] and is_the_maximum()
