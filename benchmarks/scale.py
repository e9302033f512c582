"""Other shapes and sizes: a click log, French motor claims, and ten times Porto Seguro's rows."""

import os

import pandas as pd

from benchmarks import day, recipes
from benchmarks.measure import harness
from benchmarks.tables import PORTO_ROWS, click_like, porto_like


def _short(name, rounds):
    recipe = recipes.TEN[name]
    return {name: recipe | {"settings": recipe["settings"] | {"n_estimators": rounds}}}


def shapes(bench):
    tables = {"click log, a million rows": click_like(1_000_000)}
    if bench.has_data:
        claims = pd.read_parquet(bench.data / "fremtpl2" / "fremtpl2.parquet")
        tables["fremtpl2"] = claims.drop(columns=["IDpol", "ClaimNb"]).rename(columns={"has_claim": "target"})
    for name, table in tables.items():
        folder, one = bench.scratch(), _short("lightgbm_target", 50)
        init = recipes.init(folder, table)
        recipes.write_candidates(folder, one)
        vet, script = harness(folder, "vet", *one, memory=True), recipes.by_hand(folder, one, memory=True)
        seconds = init.seconds + vet.seconds
        bench.report(
            name,
            seconds=seconds,
            script=script.seconds,
            times_faster=script.seconds / seconds,
            gib=max(init.gib, vet.gib),
            script_gib=script.gib,
            gini=vet.lines[0]["score"],
            script_gini=script.lines[0]["score"],
        )


def ten_times(bench):
    found = []
    for rows in (PORTO_ROWS, 10 * PORTO_ROWS):
        folder, one = bench.scratch(), _short("lightgbm", 5)
        init = recipes.init(folder, porto_like(rows))
        recipes.write_candidates(folder, one)
        vet = harness(folder, "vet", *one, memory=True)
        found.append(
            (init.seconds + vet.seconds - vet.lines[0]["fit_seconds"] / os.cpu_count(), max(init.gib, vet.gib))
        )
        bench.report(f"init and vet, {rows:,} rows", own_seconds=found[-1][0], gib=found[-1][1])
    bench.report(
        "ten times the rows", times_longer=found[1][0] / found[0][0], times_the_memory=found[1][1] / found[0][1]
    )


def run(bench):
    day.booster(bench)
    shapes(bench)
    ten_times(bench)
