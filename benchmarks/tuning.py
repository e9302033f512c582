"""Tuning for the stack against tuning for the model's own score; and both commands on shuffled labels."""

import shutil

import numpy as np

from benchmarks.tables import real
from harness import Workspace

TRIALS = 12


def objectives(bench):
    """Both winners are curated in, so that the comparison is of what they found and not of a threshold."""
    leads = []
    for table in ("criteo_12k", "porto_19k", "bank_marketing", "amazon_access"):
        for seed in (0, 1):
            train, held, about = real(bench.data, table, seed)
            start = Workspace.init(train[:12_000], about["target"], seed=seed, path=bench.scratch() / "start")
            start.vet("lightgbm_target", "logistic_base")
            scores = {}
            for objective in ("stack", "own"):
                workspace = Workspace(shutil.copytree(start.root, start.root.with_name(objective)))
                workspace.tune("lightgbm_base", trials=TRIALS, objective=objective)
                workspace.curate()
                scores[objective] = workspace.evaluate(held).score
            leads.append(scores["stack"] - scores["own"])
            bench.report(f"{table}, seed {seed}", **scores)
    bench.report(
        "stack less own",
        mean=np.mean(leads),
        se=np.std(leads, ddof=1) / len(leads) ** 0.5,
        ahead=int(np.sum(np.array(leads) > 1e-9)),
        behind=int(np.sum(np.array(leads) < -1e-9)),
    )


def shuffled(bench):
    train, _, about = real(bench.data, "adult")
    quiet, tried = {"search": 0, "tune": 0}, []
    for seed in range(20):
        table = train.sample(1000, random_state=seed)
        table[about["target"]] = np.random.default_rng(seed).permutation(table[about["target"]].to_numpy())
        first, second = (Workspace.init(table, about["target"], seed=seed, path=bench.scratch()) for _ in range(2))
        status = first.search(5)
        tried.append(status.vetted)
        quiet["search"] += any("Nothing was learned" in note for note in status.notes)
        quiet["tune"] += "nothing was learned" in second.tune("lightgbm_base", trials=100).winner.reason
    bench.report("said that nothing was learned, of 20", **quiet, candidates_a_search=np.mean(tried))


def run(bench):
    objectives(bench)
    shuffled(bench)
