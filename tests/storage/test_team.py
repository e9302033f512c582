"""A real MLflow server on PostgreSQL, with proxied artifacts, all on 127.0.0.1."""

import glob
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import mlflow.pyfunc
import optuna
import pandas as pd
import pytest
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution

from harness import Candidate, Workspace, models
from harness.storage.store import OURS
from tests.storage.test_durability import TABLE, assert_history_replays, write_files
from tests.support import LINEAR, TREES, configure, free_port, json_lines, make_table, require, run, serving, start

SECRET = "s3cret-w0rd"


@pytest.fixture(scope="module")
def postgres():
    initdb = require(
        shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None), "PostgreSQL"
    )
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "password").write_text(SECRET)
        if user:
            shutil.chown(folder, "postgres")
        patch.setenv("PGPASSWORD", SECRET)
        port = free_port()

        def call(program, *arguments):
            subprocess.run(
                [Path(initdb).resolve().with_name(program), *arguments],
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
                **user,
            )

        call("initdb", "-D", "data", "-U", "team", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        call("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            for name in ("mlflow", "optuna"):
                call("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "team", name)
            yield f"postgresql+psycopg2://team@127.0.0.1:{port}"
        finally:
            call("pg_ctl", "-D", "data", "-m", "immediate", "stop")


@contextmanager
def mlflow_server(postgres, folder, port):
    store = ["--backend-store-uri", f"{postgres}/mlflow", "--artifacts-destination", folder / "artifacts"]
    with serving(
        ["mlflow", "server", *store, "--host", "127.0.0.1", "--port", port, "--workers", 1],
        f"http://127.0.0.1:{port}/health",
        folder,
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def server_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def server(postgres, server_folder):
    with mlflow_server(postgres, server_folder, free_port()) as address:
        yield address


def teammates(new_workspace, tmp_path, server, seed):
    """The second has nothing but the table and the configuration."""
    first = new_workspace(tracking_uri=server, seed=seed, test=make_table(100, 1))
    shutil.copytree(first.root / "data", tmp_path / "mate" / "data")
    shutil.copy(first.root / "harness.toml", tmp_path / "mate")
    return first, Workspace(tmp_path / "mate")


def test_teammates_share_a_stack_and_a_study(new_workspace, tmp_path, server, postgres, server_folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", SECRET)
    first, second = teammates(new_workspace, tmp_path, server, 1)
    first.vet(LINEAR)
    assert second.vet(TREES).stack_version == 1 and first.status().version == 2
    pd.testing.assert_frame_equal(first.predict(), second.predict())
    tunable = Candidate(models.Logistic(), space={"model__C": FloatDistribution(0.1, 1)})
    for workspace, trials in ((first, 2), (second, 3)):
        configure(workspace, optuna_storage=f"{postgres}/optuna")
        name = workspace.tune(tunable, trials=trials).study.study_name
    assert len(optuna.load_study(study_name=name, storage=f"{postgres}/optuna").trials) == 3
    assert second.export(tmp_path / "model", register="team-stack") == "1"
    assert len(mlflow.pyfunc.load_model(tmp_path / "model").predict(TABLE[:3])) == 3
    second.report()
    assert not any(
        (workspace.root / name).exists()
        for workspace in (first, second)
        for name in ("mlflow.db", "mlruns", "optuna.log")
    )
    files = [
        path
        for folder in (first.root, second.root, server_folder / "artifacts")
        for path in folder.rglob("*")
        if path.is_file()
    ]
    assert any(path.name == "models.pkl" and server_folder in path.parents for path in files)
    assert not any(SECRET.encode() in path.read_bytes() for path in files)
    client = MlflowClient(server)
    assert SECRET not in str(client.search_runs([one.experiment_id for one in client.search_experiments()]))


@pytest.mark.usefixtures("commands_on_one_core")
def test_eight_processes_in_two_workspaces(new_workspace, tmp_path, server):
    pair = teammates(new_workspace, tmp_path, server, 2)
    processes = [start(pair[place % 2].root, "vet", file) for place, file in enumerate(write_files(tmp_path, 8))]
    assert [process.wait(400) for process in processes] == [0] * 8, [process.stderr.read() for process in processes]
    for workspace in pair:
        assert_history_replays(workspace, 8)


def test_nothing_is_missed_past_the_first_page(new_workspace, server, postgres):
    import sqlalchemy

    workspace = new_workspace(tracking_uri=server, seed=3)
    experiment = MlflowClient(server).get_run(workspace.vet(LINEAR).run_id).info.experiment_id
    with sqlalchemy.create_engine(f"{postgres}/mlflow").begin() as database:  # through the server this takes a minute
        database.exec_driver_sql(
            "INSERT INTO runs (run_uuid, name, source_type, status, start_time, lifecycle_stage, experiment_id, "
            "user_id, artifact_uri) "
            f"SELECT md5(n::text), 'look', 'LOCAL', 'FINISHED', n, 'active', {experiment}, '', '' FROM "
            "generate_series(1, 1100) n;"
            f"INSERT INTO tags SELECT '{OURS}kind', 'look', md5(n::text) FROM generate_series(1, 1100) n"
        )
    assert (workspace.status().version, workspace.status().holdout_looks) == (1, 1100)


@pytest.mark.usefixtures("commands_on_one_core")
def test_a_server_that_goes_down_costs_no_finished_fit(new_workspace, postgres, server, server_folder):
    port = free_port()
    workspace = new_workspace(tracking_uri=f"http://127.0.0.1:{port}", seed=4)
    failed = run(workspace.root, "vet", "catboost_base", status=1).stderr
    assert f"MLflow at http://127.0.0.1:{port} failed" in failed and "Traceback" not in failed

    def fits():
        return {path: path.stat().st_mtime_ns for path in workspace.root.glob(".harness/cache/*/fit-*")}

    (workspace.root / "candidates" / "slow.py").write_text(
        "from harness import *; from harness import models\ncandidate = Candidate(models.RGF(), seeds=8)"
    )
    with mlflow_server(postgres, server_folder, port):
        process = start(workspace.root, "vet", "slow")
        while not fits():
            time.sleep(0.05)
    assert process.wait(120) == 1 and "Finished fits are kept" in process.stderr.read()
    before = fits()
    configure(workspace, tracking_uri=server)
    assert json_lines(run(workspace.root, "vet", "slow", "--json"))[0]["accepted"] and before.items() <= fits().items()
