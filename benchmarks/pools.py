"""The selector replayed over saved predictions of 17 candidates on eight real tables."""

from itertools import permutations

import numpy as np
from scipy import special
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from benchmarks.tables import EIGHT
from harness.core import metrics
from harness.core.folds import Folds
from harness.core.metrics import gini_error
from harness.core.predictions import Predictions
from harness.core.target import Labels, Task
from harness.selection import curation
from harness.selection.judge import Terms, judge
from harness.selection.problem import OofColumn, Problem
from harness.selection.stack import Stack
from harness.vetting import leaks

BINARY = Task("binary", ("0", "1"))
EACH = 128  # useless candidates of each kind for each table


def gini(y, predicted):
    return metrics.gini(Labels(BINARY, y), predicted[:, None])[0]


def held_out(pool, stack):
    places = [list(pool["names"]).index(member.name) for member in stack.members]
    return gini(
        pool["y_held"], BINARY.loss_function.link(pool["held"][:, places].astype(float)) @ stack.plain_coefficients()[0]
    )


def greedy(pool, rounds=25):
    """Stack selection as AutoGluon does it: add the best with replacement, and keep the best prefix."""
    chosen, scores = [], []
    for _ in range(rounds):
        found = [gini(pool["y"], pool["oof"][:, [*chosen, place]].sum(axis=1)) for place in range(len(pool["names"]))]
        chosen.append(int(np.argmax(found)))
        scores.append(max(found))
    return gini(pool["y_held"], pool["held"][:, chosen[: np.argmax(scores) + 1]].sum(axis=1))


def useless(kind, pool, stack, folds, rng):
    rows = len(pool["y"])
    if kind == "random column":
        return rng.random(rows)
    if kind == "trained on noise":
        return cross_val_predict(Ridge(), rng.standard_normal((rows, 10), np.float32), pool["y"], cv=folds).clip(
            1e-3, 1 - 1e-3
        )
    member = BINARY.loss_function.link(
        pool["oof"][:, list(pool["names"]).index(rng.choice([one.name for one in stack.members]))]
    )
    return special.expit(member + rng.uniform(0.05, 1) * member.std() * rng.normal(size=rows))


def run(bench):
    rng, taken, leads, alarms = np.random.default_rng(0), {}, [], 0
    for table in EIGHT:
        pool = dict(np.load(bench.data.parent / "pools" / f"{table}.npz"))
        folds = Folds(pool["fold"])
        problem = Problem(Labels(BINARY, pool["y"]), folds, metrics.METRICS["gini"])
        columns = [
            OofColumn(problem, name, Predictions(pool["oof"][:, [place]])) for place, name in enumerate(pool["names"])
        ]
        stacks = [
            curation.vet_in_turn(Stack(problem), [(columns[place], Terms()) for place in rng.permutation(len(columns))])
            for _ in range(3)
        ]
        own = [gini(pool["y"], one) for one in pool["oof"].T]
        best, by_greedy = gini(pool["y_held"], pool["held"][:, np.argmax(own)]), greedy(pool)
        vetted, curated = (
            np.mean([held_out(pool, stack) for stack in stacks]),
            held_out(pool, curation.curate(problem, columns, 11)),
        )
        leads.append([vetted - best, curated - by_greedy])
        bench.report(table, best_single=best, vetted=vetted, greedy=by_greedy, curated=curated)
        alarms += sum(
            leaks.far_above(mine, other, gini_error(Labels(Task("binary"), pool["y"])))
            for mine, other in permutations(own, 2)
        )
        for against, stack, kinds in (("an empty", Stack(problem), 2), ("a full", stacks[0], 3)):
            for kind in ("random column", "trained on noise", "member plus noise")[:kinds]:
                made = (
                    OofColumn(problem, "new", Predictions(useless(kind, pool, stack, folds, rng)[:, None]))
                    for _ in range(EACH)
                )
                taken.setdefault(f"{kind}, by {against} stack", []).extend(
                    judge(stack, one)[0].accepted for one in made
                )
    for kind, accepted in taken.items():
        bench.report(kind, accepted=sum(accepted), of=len(accepted))
    over_best, over_greedy = np.mean(leads, axis=0)
    bench.report(
        "mean held-out gini",
        vetted_over_best_single=over_best,
        curated_over_greedy=over_greedy,
        false_leak_alarms=alarms,
    )
