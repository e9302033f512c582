"""Files that are cut off, and what happens to MLflow behind our back."""

import sqlite3
from contextlib import closing

import optuna
import pandas as pd
import pytest
from mlflow import MlflowClient

from harness import Candidate, UserError, Workspace, models
from harness.config import read_config
from harness.core.errors import HarnessError
from harness.search import trials
from harness.storage.studies import study_storage
from tests.support import LINEAR, TREES, curated_from, free_port, mlflow_client, run, serving
from tests.workflows.test_search import TUNABLE


def cut(*paths):
    assert paths
    for path in paths:
        content = path.read_bytes()
        path.unlink()  # a worker may have the old one mapped
        path.write_bytes(content[: len(content) // 2])


def artifact(workspace, candidate, name):
    attempt = next(one for one in workspace.status().attempts if one.candidate == candidate)
    return workspace.root / "mlruns" / attempt.run_id / "artifacts" / name


def test_a_cut_off_cache_is_rebuilt(stacked):
    second = Candidate(models.LightGBM(n_estimators=5), inputs=["linear"], name="second")
    stacked.vet(second, dry_run=True)
    before = stacked.predict(candidate="second")
    cut(*(path for path in (stacked.root / ".harness").rglob("*") if path.is_file()))
    run(stacked.root, "predict", "--candidate", "second", "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(stacked.root / "out.parquet"), before)
    assert stacked.vet("logistic_base").verdict


def test_rows_that_are_not_on_record_yet_are_made_again(workspace):
    folds = workspace.folds()
    cut(*workspace.root.glob(".harness/rows-*"))
    assert workspace.vet(LINEAR).accepted and workspace.folds().equals(folds)


@pytest.mark.parametrize("name", ["oof.npy", "node.pkl"])
def test_a_damaged_non_member_is_named_passed_over_and_mended_by_vetting(name, workspace):
    workspace.vet(LINEAR)
    workspace.vet(TREES, dry_run=True)  # so good that `curate` will want it
    cut(artifact(workspace, "trees", name))
    status = workspace.curate(with_dry_runs=True)
    assert curated_from(status) == ["linear"] and f"trees's {name} is lost or damaged" in status.notes[0]
    assert workspace.report().exists()
    workspace.vet(TREES, dry_run=True)
    status = workspace.curate(with_dry_runs=True)
    assert curated_from(status) == ["linear", "trees"] and not status.notes


def test_a_damaged_adviser_is_passed_over(stacked):
    stacked.vet("logistic_base")
    assert stacked.curate(max_members=2).stack.advisers
    adviser = ({"linear", "logistic_base"} - {member.name for member in stacked.status().members}).pop()
    cut(artifact(stacked, adviser, "oof.npy"))
    with pytest.warns(UserWarning, match=f"{adviser}'s oof.npy.*passed over"):
        assert stacked.vet("xgboost_base").verdict


@pytest.mark.parametrize("way_out", [Workspace.refit, lambda ws: ws.vet(TREES), lambda ws: ws.discard("trees")])
def test_a_members_damaged_predictions_are_named_and_have_a_way_out(way_out, stacked):
    before = stacked.predict()
    cut(artifact(stacked, "trees", "oof.npy"))
    pd.testing.assert_frame_equal(stacked.predict(), before)
    with pytest.raises(HarnessError, match="trees's oof.npy is lost or damaged"):
        stacked.vet("logistic_base")
    way_out(stacked)
    assert stacked.vet("logistic_base").verdict


def test_damaged_fits_are_named_and_made_again_where_they_can_be(stacked):
    before = stacked.predict()
    cut(artifact(stacked, "trees", "models.pkl"))
    with pytest.warns(UserWarning, match="trees's models.pkl was damaged"):
        pd.testing.assert_frame_equal(stacked.predict(), before)
    next(stacked.root.glob("data/train*")).unlink()
    pd.testing.assert_frame_equal(stacked.predict(), before)
    cut(artifact(stacked, "trees", "models.pkl"))
    with pytest.raises(HarnessError, match="trees's models.pkl is lost or damaged.*can't be fitted again"):
        stacked.predict()


def test_the_records_rows_are_restored_from_the_copy_or_else_named(stacked):
    cut(*stacked.root.glob("mlruns/*/artifacts/rows.parquet"))
    assert stacked.vet("logistic_base").verdict
    cut(*stacked.root.glob("mlruns/*/artifacts/rows.parquet"), *stacked.root.glob(".harness/rows-*"))
    with pytest.raises(HarnessError, match="rows.parquet is lost or damaged"):
        stacked.vet("logistic_base")


def test_a_renamed_experiment_is_the_same_stack(stacked):
    client, before = mlflow_client(stacked), stacked.predict()
    client.rename_experiment(client.get_experiment_by_name(read_config(stacked.root).experiment).experiment_id, "Mine")
    pd.testing.assert_frame_equal(stacked.predict(), before)
    assert stacked.vet("logistic_base").stack_version == 2
    assert sorted(one.name for one in client.search_experiments()) == ["Default", "Mine"]


def revision(database):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def test_an_older_mlflows_database_is_copied_and_migrated(stacked):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    database, today = stacked.root / "mlflow.db", revision(stacked.root / "mlflow.db")
    command.downgrade(_get_alembic_config(f"sqlite:///{database}"), "-2")
    older = revision(database)
    assert "was migrated" in run(stacked.root, "vet", "logistic_base").stderr
    (copy,) = stacked.root.glob("mlflow.db.before-*")
    assert revision(copy) == older != today == revision(database)
    assert (stacked.status().version, stacked.status().vetted) == (2, 3)


def test_a_newer_mlflows_database_is_left_alone(stacked):
    with closing(sqlite3.connect(stacked.root / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'fromthefuture'")
    assert "Upgrade MLflow" in run(stacked.root, "vet", "logistic_base", status=2).stderr
    assert revision(stacked.root / "mlflow.db") == "fromthefuture" and len(stacked.predict()) == 300


def test_a_server_on_a_file_store_is_refused(new_workspace, tmp_path):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    server = ["mlflow", "server", "--backend-store-uri", tmp_path / "runs", "--host", "127.0.0.1", "--port", port]
    with serving([*server, "--workers", 1], f"{address}/health", tmp_path, MLFLOW_ALLOW_FILE_STORE="true"):
        with pytest.raises(UserError, match="file store.*--backend-store-uri"):
            new_workspace(tracking_uri=address).vet(LINEAR)
        assert [one.name for one in MlflowClient(address).search_experiments()] == ["Default"]


def test_tune_goes_on_past_a_trial_that_died_under_another_host_name(workspace, monkeypatch):
    study = workspace.tune(TUNABLE, trials=1).study
    study.ask().set_user_attr("owner", "a-container-that-is-gone:1:1")
    monkeypatch.setattr(trials, "SILENT_SECONDS", 1.0)
    states = [trial.state.name for trial in workspace.tune(TUNABLE, trials=2).study.trials]
    assert states == ["COMPLETE", "FAIL", "COMPLETE"]


def test_a_trial_elsewhere_that_shows_life_is_left_to_run(workspace, monkeypatch):
    study = optuna.create_study(storage=study_storage(workspace.root, read_config(workspace.root)))
    trial = study.ask()
    trial.set_user_attr("owner", "a-teammates-machine:1:1")
    later = trials.time.time() + 10 * trials.SILENT_SECONDS
    monkeypatch.setattr(trials.time, "time", lambda: later)
    trials._show_life(trial)
    assert trials.census(study) == (0, 1)
