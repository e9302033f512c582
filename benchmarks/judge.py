"""One verdict on a loaded stack, against scipy's `spearmanr` and scikit-learn's CV."""

import numpy as np
from scipy import special, stats
from sklearn import linear_model, model_selection

from benchmarks.measure import timed
from benchmarks.tables import PORTO_ROWS, candidate_logits
from harness.core.folds import outer_folds
from harness.core.metrics import METRICS
from harness.core.predictions import Predictions
from harness.core.target import Labels, Task
from harness.selection.judge import judge
from harness.selection.problem import OofColumn, Problem
from harness.selection.stack import Stack

MEMBERS, PENALTY = 16, 1.0


def case(kind, rows):
    """The target, its metric, and the predictions of the members and then of a candidate that is accepted."""
    y, logits, truth = candidate_logits(rows, MEMBERS + 1)
    logits[-1] = logits[-1] + 0.15 * truth
    rng = np.random.default_rng(1)
    if kind == "regression":
        return (Labels(Task("squared"), truth + rng.normal(size=rows)), "rmse", [one[:, None] + 3.3 for one in logits])
    if kind == "multiclass":
        shape = np.array([1, 0, -1], np.float32)
        labels = (truth[:, None] * shape + rng.gumbel(size=(rows, 3))).argmax(1)
        noisy = ((one[:, None] + 3.3) * shape + 0.1 * rng.standard_normal((rows, 3), np.float32) for one in logits)
        return (Labels(Task("multiclass", tuple("abc")), labels), "logloss", [special.softmax(one, 1) for one in noisy])
    weight = rng.uniform(0.1, 1.9, rows) if kind == "weighted" else None
    return (Labels(Task("binary", tuple("01")), y, weight), "gini", [special.expit(one)[:, None] for one in logits])


def script(target, folds, predictions):
    """One side only: the stack's score before is taken as known."""
    rho = [stats.spearmanr(member[:, -1], predictions[-1][:, -1]).statistic for member in predictions[:-1]]
    kind, stacked = target.task.kind, np.hstack(predictions).astype(np.float64)
    features = {"binary": special.logit, "multiclass": np.log, "regression": np.asarray}[kind](stacked)
    features = (features - features.mean(0)) / features.std(0)
    model = linear_model.Ridge(PENALTY) if kind == "regression" else linear_model.LogisticRegression(alpha=PENALTY)
    scoring = {"binary": "roc_auc", "multiclass": "neg_log_loss", "regression": "neg_root_mean_squared_error"}[kind]
    if target.weight is None:
        score = model_selection.cross_val_score(model, features, target.y, cv=folds, scoring=scoring).mean()
    else:
        from sklearn.metrics import roc_auc_score

        y, w = target.y, target.weight
        fits = ((model.fit(features[a], y[a], w[a]).decision_function(features[b]), b) for a, b in folds.split())
        score = np.mean([roc_auc_score(y[b], found, sample_weight=w[b]) for found, b in fits])
    return 2 * score - 1 if kind == "binary" else -score, rho


def ours(kind, rows):
    target, metric, predictions = case(kind, rows)
    folds = outer_folds(target, 5, 0)
    problem = Problem(target, folds, METRICS[metric])
    members = [OofColumn(problem, str(place), Predictions(one)) for place, one in enumerate(predictions[:-1])]
    stack = Stack(problem, members, penalty=PENALTY)

    def verdict():
        return judge(stack, OofColumn(problem, "new", Predictions(predictions[-1])))[0]

    verdict()  # loads the stack: its ranks and its own score
    return *timed(verdict, 9 if rows < 10**6 else 3), (target, folds, predictions)


def run(bench):
    for kind, rows in [(kind, PORTO_ROWS) for kind in ("binary", "weighted", "regression", "multiclass")] + [
        ("binary", 10_000)
    ]:
        seconds, verdict, inputs = ours(kind, rows)
        theirs, (score, _) = timed(lambda inputs=inputs: script(*inputs), 3 if kind == "binary" else 1)
        figures = {"accepted": verdict.accepted, "scores_differ_by": abs(score - verdict.stack_after)}
        bench.report(f"{kind}, {rows:,} rows", seconds=seconds, script=theirs, times_faster=theirs / seconds, **figures)
    seconds = ours("binary", 10 * PORTO_ROWS)[0]
    bench.report("ten times the rows", seconds=seconds, times_longer=seconds / bench.rows[0]["seconds"])
