"""A working day in small, at Porto Seguro's size: ten candidates, then a submission."""

import os

from benchmarks import recipes
from benchmarks.measure import harness
from benchmarks.tables import PORTO_ROWS, PORTO_TEST_ROWS, porto_like


def run(bench):
    folder = bench.scratch()
    init = recipes.init(folder, porto_like(PORTO_ROWS), porto_like(PORTO_TEST_ROWS, 1).drop(columns="target"))
    recipes.write_candidates(folder, recipes.TEN)
    vet = harness(folder, "vet", *recipes.TEN, memory=True)
    predict = harness(folder, "predict", "-o", "submission.csv", memory=True)
    script = recipes.by_hand(folder, recipes.TEN, memory=True)
    *theirs, totals = script.lines
    seconds = init.seconds + vet.seconds + predict.seconds
    bench.report(
        "ten candidates and a submission", seconds=seconds, script=script.seconds, times_faster=script.seconds / seconds
    )
    bench.report("peak GiB", ours=max(init.gib, vet.gib, predict.gib), script=script.gib)
    bench.report(
        "test rows", ours=predict.seconds, script=totals["test"], members=sum(line["accepted"] for line in vet.lines)
    )
    bench.report(
        "the rest",
        ours=init.seconds + vet.seconds,
        ours_inside_the_libraries=sum(line["fit_seconds"] for line in vet.lines) / os.cpu_count(),
        script_selector=totals["selector"],
        script_other=script.seconds - totals["test"] - totals["selector"],
    )
    bench.report(
        "agreement",
        largest_gini_difference=max(abs(mine["score"] - other["score"]) for mine, other in zip(vet.lines, theirs)),
    )

    quick = recipes.TEN["lightgbm_target"]["settings"] | {"n_estimators": 5}
    more = {
        f"more{seed}": recipes.recipe("LightGBM", ("native", "target", "counts")[seed % 3], quick | {"seed": seed})
        for seed in range(30)
    }
    recipes.write_candidates(folder, more)
    forty = [harness(folder, "vet", *recipes.TEN, *more, memory=True), harness(folder, "curate", memory=True)]
    bench.report("peak GiB with 40 vetted", vet=max(vet.gib, forty[0].gib), curate=forty[1].gib)


def booster(bench, apart=("extra_trees", "entity_embedding")):
    """The share of one `vet` that is spent inside the library, and the memory of the hungry families."""
    folder = bench.scratch()
    recipes.init(folder, porto_like(PORTO_ROWS))
    harness(folder, "vet", "logistic_base")
    for name in ("lightgbm_base", "xgboost_base", *apart):
        vet = harness(folder, "vet", name, memory=name in apart)
        share = vet.lines[0]["fit_seconds"] / os.cpu_count() / vet.seconds
        bench.report(name, seconds=vet.seconds, inside_the_library=share, peak_gib=vet.gib or None)
