"""`init` and `predict` at Porto's size against the first release, and whether predicting streams."""

import compileall
import statistics
import subprocess

from benchmarks import recipes
from benchmarks.measure import HERE, harness
from benchmarks.tables import PORTO_ROWS, PORTO_TEST_ROWS, click_like, porto_like

RELEASE, REPEATS = "25c02de", 3


def released_code(bench):
    folder = bench.scratch()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, capture_output=True, check=True).stdout
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder / "harness", quiet=2)
    return folder


def save(table, path):
    table.to_csv(path, index=False) if path.suffix == ".csv" else table.to_parquet(path)
    return path


def compare(bench, what, command, codes):
    """The two take turns, so that the machine's moods fall on both."""
    pairs = [[command(code).seconds for code in codes] for _ in range(REPEATS)]
    ours, released = map(statistics.median, zip(*pairs))
    bench.report(what, seconds=ours, released=released, ratio=ours / released)


def one_table(bench, name, train, test, codes):
    init = ("init", train, "--target", "target", "--id", "id", "--categorical", "*_cat", "--test", test)
    compare(bench, f"init, {name}", lambda code: harness(bench.scratch(), *init, code=code), codes)
    folders = {code: bench.scratch() for code in codes}
    recipe = recipes.TEN["lightgbm"]
    for code, folder in folders.items():
        harness(folder, *init, code=code)
        recipes.write_candidates(folder, {"few": recipe | {"settings": recipe["settings"] | {"n_estimators": 20}}})
        harness(folder, "vet", "few", code=code)
    compare(
        bench, f"predict, {name}", lambda code: harness(folders[code], "predict", "-o", "out.csv", code=code), codes
    )
    return folders[None]


def run(bench):
    codes, files = (None, released_code(bench)), bench.scratch()
    train, test = porto_like(PORTO_ROWS), porto_like(PORTO_TEST_ROWS, 1).drop(columns="target")
    for suffix in ("csv", "parquet"):
        whole = save(test, files / f"test.{suffix}")
        folder = one_table(bench, suffix, save(train, files / f"train.{suffix}"), whole, codes)
        longer = save(test.loc[test.index.repeat(3)], files / f"longer.{suffix}")
        peaks = [harness(folder, "predict", file, "-o", "out.csv", memory=True).gib for file in (whole, longer)]
        bench.report(f"memory of predict, {suffix}", gib=peaks[0], three_times_the_rows=peaks[1])
    clicks = [save(click_like(300_000, seed), files / f"clicks{seed}.csv") for seed in (0, 1)]
    one_table(bench, "300,000 clicks, csv", *clicks, codes)
