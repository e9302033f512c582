"""Forty OOF files of Porto Seguro's length, with text ids, each in its own row order."""

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from benchmarks.measure import harness, timed
from benchmarks.tables import PORTO_ROWS, candidate_logits


def script(folder):
    labels, members, best = pd.read_parquet(folder / "labels.parquet"), [], 0
    for file in sorted((folder / "oof").iterdir()):
        predicted = labels.merge(pd.read_parquet(file), on="id", how="left")["p"].to_numpy()
        for member in members:
            stats.spearmanr(member, predicted)
        features = special.logit(np.column_stack([*members, predicted]))
        score = cross_val_score(LogisticRegression(), features, labels["y"], scoring="roc_auc").mean()
        if score > best:
            best, members = score, [*members, predicted]
    return 2 * best - 1, len(members)


def workspace_with_files(bench, useful, count=40):
    """`useful` files know something of their own; the others, spread among them, are noisy copies."""
    folder, rng = bench.scratch(), np.random.default_rng(0)
    y, logits, truth = candidate_logits(PORTO_ROWS, useful)
    ids = pd.Series(rng.permutation(PORTO_ROWS * 3)[:PORTO_ROWS]).map("policy-{:07}".format)
    pd.DataFrame({"id": ids, "y": y}).to_parquet(folder / "labels.parquet")
    (folder / "oof").mkdir()
    for place in range(count):
        source = place * useful // count
        noise = 0.1 * rng.normal(size=PORTO_ROWS) * (source == (place - 1) * useful // count)
        table = pd.DataFrame({"id": ids, "p": special.expit(logits[source] + 0.004 * source * truth + noise)})
        table.sample(frac=1, random_state=place).to_parquet(folder / "oof" / f"oof_{place:02}.parquet", index=False)
    harness(folder, "init", "labels.parquet", "--target", "y", "--id", "id")
    return folder


def run(bench):
    folder = workspace_with_files(bench, 16)  # as many as the Porto Seguro solution kept of its 40
    vet = harness(folder, "vet", "oof")
    theirs, (gini, members) = timed(lambda: script(folder))
    status = harness(folder, "status").lines[0]
    bench.report("40 files", seconds=vet.seconds, script=theirs, times_faster=theirs / vet.seconds)
    bench.report(
        "stacks", gini=status["score"], script_gini=gini, members=len(status["members"]), script_members=members
    )
    extra = pd.read_parquet(folder / "oof" / "oof_00.parquet")
    extra.assign(p=extra["p"] * np.random.default_rng(1).uniform(0.9, 1, len(extra))).to_parquet(
        folder / "extra.parquet"
    )
    bench.report("a cold vet of one more file", seconds=harness(folder, "vet", "extra.parquet").seconds)
    bench.report("report", seconds=harness(folder, "report").seconds)
    bench.report("curate, with its adjusted score", seconds=harness(folder, "curate").seconds)


def nearly_all_accepted(bench):
    """The report's worst case: its adjusted score repeats every acceptance in every fold."""
    folder = workspace_with_files(bench, 40)
    members = sum(line["accepted"] for line in harness(folder, "vet", "oof").lines)
    bench.report("report", members=members, seconds=harness(folder, "report").seconds)
