"""Tables, stand-in models and process helpers that the tests share."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from harness import Candidate, encoders, models
from harness.recipes.loading import load
from harness.session import Session
from harness.tables.reading import UNNAMED, Reading, Table
from harness.tables.schema import Column, feature_kind
from harness.tables.values import Reader

REPOSITORY = Path(__file__).parents[1]
TREES = Candidate(models.LightGBM(n_estimators=40, learning_rate=0.1), name="trees")
LINEAR = Candidate(models.Logistic(C=1.0), [encoders.OneHot()], name="linear")


def make_table(rows=1200, seed=0, task="binary"):
    """Signal that is partly linear and partly an interaction, so that trees and linear models both add."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows)).round(4)
    city = rng.integers(8, size=rows)
    signal = 1.2 * a + 1.8 * np.sign(b) * np.sign(c) * (np.abs(b) > 0.2) + np.linspace(-1.2, 1.2, 8)[city]
    y = {
        "binary": (rng.random(rows) < expit(signal - 1.2)).astype(int),
        "regression": (10 * np.exp(0.25 * signal + 0.2 * rng.normal(size=rows))).round(3),
        "counts": rng.poisson(np.exp(0.4 * signal - 1)),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal + rng.logistic(size=rows), [-1, 1.5])],
    }[task]
    cities = np.array(["Oslo", "Bern", "Lima", "São Paulo", "Rome", "Kyiv", "Doha", "Suva"])[city]
    columns = {"a": a, "b": b, "c": np.where(rng.random(rows) < 0.05, np.nan, c), "city": cities}
    return pd.DataFrame({"id": [f"r{seed}-{row}" for row in range(rows)], **columns, "y": y})


def reviews(rows=900, seed=0):
    """Made-up reviews in which a few words, among many that say nothing, hold most of the signal."""
    rng, table = np.random.default_rng([seed, 2]), make_table(rows, seed)
    y = (rng.random(rows) < expit(table["a"] / 2)).astype(int)
    filler = ["the", "dress", "was", "this", "it", "and", "size", "colour", "wore", "fabric", "summer", "for", "my"]
    telling = (["awful", "ugly", "terrible", "bad"], ["lovely", "great", "wonderful", "perfect"])
    texts = []
    for label in y:
        words = [*rng.choice(filler, 7), *(rng.choice(telling[label ^ (rng.random() < 0.1)]) for _ in range(2))]
        texts.append(" ".join(rng.permutation(words)).capitalize() + rng.choice([".", "!"]))
    return table[["a", "city"]].assign(review=pd.Series(texts).mask(rng.random(rows) < 0.03), y=y)


def typed(source, kinds=None, missing=(), **reading):
    """A table's features as training types them; `kinds` chooses the columns and overrules their kinds."""
    table = Table(source, Reading(**reading))
    kinds = kinds or {name: feature_kind(cells, missing, table.has_types) for name, cells in table.frame.items()}
    columns = [Column(name, kind, missing) for name, kind in kinds.items() if not name.startswith(UNNAMED)]
    return Reader(table, columns, table.reading).frame(table.frame, columns)


def out_of_fold(workspace, candidate, folds=None):
    """A candidate's OOF predictions, with no verdict and no record."""
    with Session(workspace.root) as session:
        return session.workshop.cross_validation(load(workspace.root, candidate).recipe).predictions(folds).oof


def search_until(workspace, verdicts):
    """Stops by a count, as Ctrl-C would, so that the machine's speed doesn't matter."""
    seen = []

    def count(attempt):
        seen.append(attempt)
        if len(seen) == verdicts:
            raise KeyboardInterrupt

    return workspace.search(3000, on_verdict=count)


def curated_from(status):
    """The names in the pool of the last `curate`, whether it kept them as members or as advisers."""
    names = {attempt.key: attempt.candidate for attempt in status.attempts}
    return sorted(names[key] for key in status.stack.curation.pool)


def noisy_truth(y, strength=1.0, seed=0):
    """Honest-looking probabilities of a given quality."""
    rng = np.random.default_rng([seed, 1])
    return expit(strength * (np.asarray(y) - 0.5) + rng.normal(size=len(y)) - 0.7)


def gini(y, predicted, **options):
    return 2 * roc_auc_score(y, predicted, **options) - 1


def start(folder, *arguments, module="harness", **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def run(folder, *arguments, status=0, **options):
    process = start(folder, *arguments, **options)
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, out + err
    return subprocess.CompletedProcess(arguments, status, out, err)


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def write_candidate(workspace, name, source):
    imports = "from harness import Blend, Candidate, encoders, models, resamplers\n"
    (workspace.root / "candidates" / f"{name}.py").write_text(imports + source)


def configure(workspace, **settings):
    import tomlkit

    path = workspace.root / "harness.toml"
    path.write_text(tomlkit.dumps(tomlkit.loads(path.read_text()).unwrap() | settings))


def mlflow_client(workspace):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{workspace.root}/mlflow.db")


def runs_of(workspace, kind):
    client = mlflow_client(workspace)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, f"tags.kind = '{kind}'", order_by=["attributes.start_time"])


def require(found, what):
    """CI installs everything, so there a missing program is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for one in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait()


@contextmanager
def serving(arguments, url, folder, **environment):
    """A program of this environment that serves on 127.0.0.1 for as long as the block runs."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | environment
    with open(Path(folder, "server.log"), "a") as log:
        process = subprocess.Popen(list(map(str, arguments)), cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        wait_until(lambda: answers(url) or process.poll() is not None)
        assert process.poll() is None, Path(folder, "server.log").read_text()
        yield process
    finally:
        kill_tree(process)
