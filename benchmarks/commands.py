"""Start-up and overheads, through the command line and through Python."""

import shutil
import sqlite3
import statistics
import uuid

from benchmarks import recipes
from benchmarks.measure import harness, python, timed
from benchmarks.tables import porto_like
from harness import Workspace


def _repeat_a_run(folder, count):
    """Copies a recorded attempt's rows under new names; vetting so many would take minutes."""
    with sqlite3.connect(folder / "mlflow.db") as database:
        attempt = Workspace(folder).status().attempts[-1]
        for number in range(count):
            new = uuid.uuid4().hex
            for table in ("runs", "tags", "params", "metrics", "latest_metrics"):
                for row in database.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [attempt.run_id]).fetchall():
                    row = [
                        cell.replace(attempt.run_id, new)
                        .replace(attempt.key, new[:24])
                        .replace(attempt.candidate, f"c{number}")
                        if isinstance(cell, str)
                        else cell
                        for cell in row
                    ]
                    database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)


def run(bench):
    folder, base = bench.scratch(), recipes.TEN["lightgbm"]
    bench.report("--help", seconds=timed(lambda: python(folder, "-m", "harness", "--help"), 5)[0])
    bench.report("init, 10k rows", seconds=recipes.init(folder, porto_like(10_000, rate=0.2)).seconds)
    variants = {f"v{seed}": base | {"settings": base["settings"] | {"seed": seed}} for seed in range(11)}
    recipes.write_candidates(folder, variants)
    pairs = [
        (harness(folder, "vet", name), recipes.by_hand(folder, {name: variants[name]})) for name in list(variants)[:6]
    ]
    for what, some in (("the first vet, which makes the database", pairs[:1]), ("one vet, 10k rows", pairs[1:])):
        ours, script = (statistics.median(pair[side].seconds for pair in some) for side in (0, 1))
        difference = abs(some[0][0].lines[0]["score"] - some[0][1].lines[0]["score"])
        bench.report(what, seconds=ours, script=script, times_faster=script / ours, gini_difference=difference)
    workspace, names = Workspace(folder), iter(list(variants)[6:])
    bench.report("one vet in a running Python", seconds=timed(lambda: workspace.vet(next(names)), 5)[0])
    for arguments in (
        ("curate",),
        ("predict", "train.parquet", "-o", "out.csv"),
        ("evaluate", "train.parquet"),
        ("report",),
        ("export", "-o", "model"),
    ):
        bench.report(f"{arguments[0]}, 10k rows", seconds=harness(folder, *arguments).seconds)
    shutil.rmtree(folder / "model")
    calls = {
        "predict": lambda: workspace.predict(folder / "train.parquet"),
        "report": workspace.report,
        "export": lambda: workspace.export(folder / "model"),
    }
    bench.report("in Python, 10k rows", **{name: timed(call)[0] for name, call in calls.items()})
    trial_overhead(bench, workspace)
    bench.report("status", seconds=timed(lambda: harness(folder, "status"), 5)[0])
    _repeat_a_run(folder, 2000)
    seconds, status = timed(lambda: harness(folder, "status"), 5)
    bench.report("status", runs=status.lines[0]["vetted"], seconds=seconds)


def trial_overhead(bench, workspace):
    """A trial's time less that of waiting for its fits."""
    from harness.training.crossval import CrossValidation

    waited, plain = [], CrossValidation.predictions

    def clocked(*arguments, **options):
        seconds, result = timed(lambda: plain(*arguments, **options))
        waited.append(seconds)
        return result

    CrossValidation.predictions = clocked
    try:
        seconds, _ = timed(lambda: workspace.tune("lightgbm_target", trials=20))
    finally:
        CrossValidation.predictions = plain
    bench.report("a tuning trial, beyond its fits", seconds=(seconds - sum(waited)) / 20)
