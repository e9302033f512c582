"""`curate` against AutoGluon's EnsembleSelection, on 40 candidates of Porto Seguro's length."""

import subprocess

import numpy as np
from scipy import special

from benchmarks.measure import timed
from benchmarks.tables import PORTO_ROWS, candidate_logits
from harness.core.folds import outer_folds
from harness.core.metrics import METRICS
from harness.core.predictions import Predictions
from harness.core.target import Labels, Task
from harness.selection import curation
from harness.selection.problem import OofColumn, Problem

_PEER = """
import sys, time, numpy as np
from autogluon.core.metrics import roc_auc
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection
saved = np.load(sys.argv[1])
predictions, y, started = list(saved["predictions"]), saved["y"], time.perf_counter()
EnsembleSelection(25, "binary", roc_auc).fit(predictions, y)
print(time.perf_counter() - started)
"""


def run(bench):
    y, logits, _ = candidate_logits(PORTO_ROWS, 40)
    predictions, target = special.expit(logits), Labels(Task("binary", ("0", "1")), y)
    folds = outer_folds(target, 5, 0)

    def ours(assess):
        problem = Problem(target, folds, METRICS["gini"])
        columns = [OofColumn(problem, str(place), Predictions(one[:, None])) for place, one in enumerate(predictions)]
        stack = curation.curate(problem, columns)
        return (
            stack.score.mean,
            stack.plain_coefficients(),
            assess and curation.assess(stack, lambda inner: curation.curate(inner, columns)),
        )

    plain, assessed = (timed(lambda: ours(assess), 3)[0] for assess in (False, True))  # noqa: B023
    np.savez(file := bench.scratch() / "pool.npz", predictions=predictions, y=y)
    theirs = float(subprocess.check_output([bench.autogluon, "-c", _PEER, file], text=True).split()[-1])
    bench.report(
        "40 candidates",
        seconds=plain,
        with_adjusted_score=assessed,
        autogluon=theirs,
        times_faster=theirs / plain,
        with_adjusted_times_faster=theirs / assessed,
    )
