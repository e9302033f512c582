"""How often a second-level booster that has nothing to add is accepted, with nested folds and without."""

import numpy as np
import pandas as pd
from scipy import special

from harness import Candidate, Workspace, models
from harness.core.predictions import Predictions
from harness.selection.judge import Terms, judge
from harness.selection.problem import OofColumn
from harness.selection.stack import Stack
from harness.session import Session
from harness.training.crossval import CrossValidation
from harness.training.inputs import Input
from harness.vetting.verdicts import NOT_NESTED_MARGIN

TABLES = {1000: 200, 50_000: 50}  # rows → tables of that size
DEEP = models.LightGBM(n_estimators=60, library_defaults=True)
FIRST = Candidate(models.Logistic(C=1.0))
SECOND = {
    "inputs": Candidate(models.LightGBM(), inputs=["first"]),
    "inputs, deep": Candidate(DEEP, inputs=["first"]),
    "offset": Candidate(models.LightGBM(), offset="first"),
    "offset, deep": Candidate(DEEP, offset="first"),
}


def table(rows, seed, columns):
    """The truth is a logistic regression, so the first level leaves nothing to find."""
    rng = np.random.default_rng([rows, seed])
    values = rng.normal(size=(rows, columns))
    y = rng.random(rows) < special.expit(values @ rng.normal(size=columns) / columns**0.5 - 0.7)
    return pd.DataFrame(values).add_prefix("x").assign(y=y.astype(int))


def verdicts(session):
    """For each second level: nested, then on plain OOF inputs by the usual margin and by the one for imports."""
    problem, first = session.stacks.problem, session.workshop.cross_validation(FIRST)
    oof = first.predictions().oof
    stack = Stack(problem, [OofColumn(problem, "first", Predictions(oof))])

    def as_imported(splits):
        return [oof[split.wanted] for split in splits]

    def judged(candidate, key, replay, margins):
        inputs = [Input(key, lambda: oof, replay)]
        training = CrossValidation(
            candidate, session.tables.table, session.workshop.executor, session.cache, lambda key: None, inputs
        )
        column = OofColumn(problem, "second", training.predictions())
        return [judge(stack, column, Terms(margin, is_second_level=True))[0].accepted for margin in margins]

    return [
        judged(candidate, "nested", first.replay, [1.0])
        + judged(candidate, "plain", as_imported, [1.0, NOT_NESTED_MARGIN])
        for candidate in SECOND.values()
    ]


def run(bench):
    for rows, count in TABLES.items():
        accepted = []
        for seed in range(count):
            workspace = Workspace.init(table(rows, seed, (5, 20)[seed % 2]), "y", path=bench.scratch())
            with Session(workspace.root) as session:
                accepted.append(verdicts(session))
        for name, (nested, plain, clear) in zip(SECOND, np.sum(accepted, axis=0)):
            bench.report(f"{rows:,} rows, {name}", of=count, nested=nested, not_nested=plain, with_that_margin=clear)
