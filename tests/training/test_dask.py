"""A real scheduler with two worker processes on 127.0.0.1. They can't see the user's code or workspace."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from distributed import Client, LocalCluster

from harness import Candidate, UserError, Workspace, encoders, models, resamplers
from tests.support import LINEAR, free_port, json_lines, reviews, run, wait_until, write_candidate
from tests.workflows.test_vet import Misbehaving


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_predictions_equal_the_local_ones_when_a_worker_is_killed(client, workspace, new_workspace):
    sandwich = Candidate(models.LightGBM(), resampler=resamplers.Sandwich(), seeds=7, name="sandwich")
    victim = next(iter(client.run(os.getpid).values()))
    with ThreadPoolExecutor() as thread:
        remote = thread.submit(Workspace(workspace.root, scheduler=client).vet, sandwich)
        wait_until(lambda: list(workspace.root.glob(".harness/cache/*/fit-*")))
        os.kill(victim, signal.SIGKILL)
        assert len(list(workspace.root.glob(".harness/cache/*/fit-*"))) < 70 and remote.result().accepted
    local = new_workspace()
    assert local.vet(sandwich).fit_seconds > 0
    pd.testing.assert_frame_equal(local.predict(oof=True), workspace.predict(oof=True), check_exact=True)
    assert not any(client.run(lambda dask_worker: [name for name in dask_worker.plugins if "harness" in name]).values())


def test_encoders_that_share_their_work_give_the_local_predictions_and_leave_nothing(client, new_workspace):
    chosen = [encoders.Discover(), encoders.Neighbours(), encoders.TextScores()]
    remote, local = (new_workspace(reviews(), folds=2) for _ in range(2))
    for workspace in (Workspace(remote.root, client), local):
        workspace.vet(Candidate(models.LightGBM(n_estimators=20), chosen), Candidate(models.Kernel(), chosen))
    pd.testing.assert_frame_equal(local.predict(oof=True), remote.predict(oof=True), check_exact=True)
    left = client.run(lambda dask_worker: [name for name in os.listdir(dask_worker.local_directory) if "work" in name])
    assert not any(left.values())


def test_users_code_travels_with_the_job(client, workspace):
    (workspace.root / "candidates" / "helpers.py").write_text("def add(t): return t.assign(x=t.b * t.c)")
    source = "from helpers import add\ncandidate = Candidate(models.Logistic(), features=add, space={'seeds': [1, 2]})"
    write_candidate(workspace, "mine", source)
    address = client.scheduler.address
    assert json_lines(run(workspace.root, "vet", "mine", "--scheduler", address, "--json"))[0]["score"] > 0.58
    assert (
        json_lines(run(workspace.root, "tune", "mine", "--trials", 2, "--scheduler", address, "--json"))[0]["trials"]
        == 2
    )


def test_trials_run_side_by_side(client, workspace):
    trials = Workspace(workspace.root, client).tune("lightgbm_base", trials=5).study.trials
    assert len({str(trial.params) for trial in trials}) == len(trials) == 5
    assert trials[1].datetime_start < trials[0].datetime_complete


def test_a_crash_or_hang_fails_its_candidate_and_spares_the_cluster(client, workspace):
    client.wait_for_workers(2)
    workers = client.run(os.getpid)
    crashed, hung, fine = Workspace(workspace.root, client, time_limit=5).vet(
        Misbehaving("crash"), Misbehaving("hang"), LINEAR
    )
    assert "crashed" in crashed.reason and "time limit" in hung.reason and fine.accepted
    assert client.run(os.getpid) == workers


def test_a_missing_scheduler_is_named(workspace):
    with pytest.raises(UserError, match="No Dask scheduler answers"):
        Workspace(workspace.root, f"tcp://127.0.0.1:{free_port()}").vet(LINEAR)


def test_candidates_on_candidates_equal_the_local_ones(client, workspace, new_workspace):
    second = Candidate(models.LightGBM(), inputs=["lightgbm_base"], offset="logistic_base", name="second")
    local = new_workspace()
    for one in (Workspace(workspace.root, scheduler=client), local):
        assert one.vet(second).accepted
    pd.testing.assert_frame_equal(local.predict(oof=True), workspace.predict(oof=True), check_exact=True)
    assert not any(client.run(lambda dask_worker: [name for name in dask_worker.plugins if "harness" in name]).values())
