"""Kills, full disks, concurrent processes, moves, and users' own MLflow state."""

import os
import random
import resource
import shutil

import mlflow
import pandas as pd
import psutil
import pytest

from benchmarks.faults import COMMANDS, prepare, survives_kill
from harness import Workspace
from harness.selection.judge import judge
from harness.session import Session
from harness.session.stacks import Stacks
from tests.support import (
    LINEAR,
    TREES,
    configure,
    json_lines,
    make_table,
    mlflow_client,
    noisy_truth,
    run,
    runs_of,
    start,
    wait_until,
    write_candidate,
)

TABLE = make_table()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill_at_a_random_moment_loses_nothing(command, tmp_path, commands_on_one_core):
    """`benchmarks/faults.py` does this hundreds of times."""
    template, expected, seconds = prepare(tmp_path, command)
    moment = random.Random(0).uniform(0.4, 1) * seconds
    assert survives_kill(template, tmp_path / "killed", command, moment, expected) is None


@pytest.mark.parametrize("step", ["commit", "_revived", "_finish_stack", "record"])
def test_a_kill_at_each_step_of_a_commit(step, workspace, commands_on_one_core):
    script = f"from harness.storage.ledger import Ledger; import os; Ledger.{step} = lambda *_: os._exit(9)\n"
    write_candidate(workspace, "killer", script + "candidate = Candidate(models.Logistic(C=1.0), name='linear')")
    run(workspace.root, "vet", "killer", status=9)
    committed = step in ("_finish_stack", "record")
    assert (workspace.status().version, workspace.status().vetted) == (committed, committed)
    assert workspace.vet(TREES).accepted and len(workspace.predict()) == 300
    statuses = [one.info.status for kind in ("candidate", "stack") for one in runs_of(workspace, kind)]
    assert "RUNNING" not in statuses and statuses[0] == ("FINISHED" if committed else "KILLED")


def test_a_killed_sandwich_resumes_and_leaves_no_process_or_file(workspace, tmp_path):
    write_candidate(
        workspace, "slow", "candidate = Candidate(models.RGF(max_leaf=400), resampler=resamplers.Sandwich(), seeds=6)"
    )
    process = start(workspace.root, "vet", "slow", env=os.environ | {"TMPDIR": str(tmp_path)})

    def fits():
        return {path: path.stat().st_mtime_ns for path in workspace.root.glob(".harness/cache/*/fit-*")}

    wait_until(lambda: len(fits()) >= 5)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 30)
    before = fits()
    assert children and len(before) < 60 and not list(tmp_path.glob("harness-*"))
    assert workspace.vet("slow").accepted and len(fits()) == 60 and before.items() <= fits().items()


@pytest.mark.parametrize("kilobytes", [4, 40, 300])
def test_a_full_disk_leaves_the_stack_whole(kilobytes, stacked, commands_on_one_core):
    """A limit on file size fails writes as a full disk does: of a fit, of the models, or of the database."""
    before = stacked.predict()
    write_candidate(
        stacked,
        "product",
        "candidate = Candidate(models.Logistic(C=1.0), features=lambda t: t.assign(x=(t.b * t.c > 0) * 1))",
    )
    limit = (kilobytes * 1024,) * 2
    done = run(
        stacked.root, "vet", "product", status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert "Traceback" not in done.stderr and "same command again" in done.stderr
    pd.testing.assert_frame_equal(stacked.predict(), before)
    assert stacked.vet("product").accepted


def write_files(folder, count):
    for seed in range(count):
        pd.DataFrame({"id": TABLE["id"], "p": noisy_truth(TABLE["y"], seed=seed)}).to_csv(
            folder / f"m{seed}.csv", index=False
        )
    return [folder / f"m{seed}.csv" for seed in range(count)]


def assert_history_replays(workspace, count):
    with Session(workspace.root) as session:
        history = session.ledger.history()
        assert (
            len(history.attempts) == count
            and history.stack.version == sum(one.accepted for one in history.attempts.values()) > 2
        )
        for attempt in history.attempts.values():
            again = judge(
                session.stacks.load(history.version(attempt.stack_version), history), session.stacks.column(attempt)
            )[0]
            assert (again.gain, again.accepted) == (pytest.approx(attempt.gain, abs=1e-5), attempt.accepted)
        assert all(stack.joined.stack_version == stack.version - 1 for stack in history.stacks[1:])


def test_eight_processes_on_a_new_workspace(tmp_path, commands_on_one_core):
    workspace = Workspace.init(TABLE, "y", id="id", path=tmp_path)
    processes = [start(tmp_path, "vet", file) for file in [*write_files(tmp_path, 6), "lightgbm_base", "logistic_base"]]
    assert [process.wait(400) for process in processes] == [0] * 8, [process.stderr.read() for process in processes]
    assert_history_replays(workspace, 8)


def test_a_verdict_whose_stack_moved_is_judged_again(workspace, monkeypatch):
    commit, interloper = Stacks.commit, []

    def beaten(self, *arguments, **fields):
        if not interloper:
            interloper.append(None)
            workspace.vet(LINEAR)
        return commit(self, *arguments, **fields)

    monkeypatch.setattr(Stacks, "commit", beaten)
    attempt = workspace.vet(TREES)
    assert (attempt.stack_version, list(attempt.spearman)) == (1, ["linear"]) and len(runs_of(workspace, "stack")) == 2


def test_a_copy_never_writes_into_the_original_and_a_move_works(stacked, tmp_path):
    def listing():
        return {path: path.stat().st_mtime_ns for path in stacked.root.rglob("*") if path.is_file()}

    expected, before = stacked.predict(), listing()
    copy = Workspace(shutil.copytree(stacked.root, tmp_path / "copie à moi"))
    copy.vet("xgboost_base")
    assert listing() == before
    shutil.rmtree(stacked.root)
    pd.testing.assert_frame_equal(copy.predict(version=2), expected)
    assert all(mlflow_client(copy).list_artifacts(one.info.run_id) for one in runs_of(copy, "candidate"))


def test_runs_deleted_in_the_ui(stacked):
    expected, client = stacked.predict(), mlflow_client(stacked)
    rejected = stacked.vet("logistic_base")
    for kind in ("workspace", "stack", "candidate"):
        for one in runs_of(stacked, kind):
            client.delete_run(one.info.run_id)
    pd.testing.assert_frame_equal(stacked.predict(), expected)
    assert rejected.candidate not in [one.candidate for one in stacked.status().attempts]
    assert stacked.remove("linear").version == 3


def test_the_users_mlflow_state_is_left_alone(workspace, tmp_path, monkeypatch):
    from sklearn.linear_model import LogisticRegression

    monkeypatch.chdir(tmp_path)
    theirs = f"sqlite:///{shutil.copy(workspace.root / 'mlflow.db', tmp_path / 'theirs.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", theirs)
    mlflow.sklearn.autolog()
    try:
        with mlflow.start_run() as active:
            assert workspace.vet(LogisticRegression()).accepted
            workspace.export(tmp_path / "model", register="mine")
            assert mlflow.active_run().info.run_id == active.info.run_id and mlflow.get_tracking_uri() == theirs
    finally:
        mlflow.sklearn.autolog(disable=True)
    (only,) = mlflow.MlflowClient(theirs).search_runs(["0"])
    assert not only.data.params and not mlflow.MlflowClient(theirs, theirs).search_registered_models()


def test_telemetry_is_off(workspace):
    script = "import mlflow.telemetry.client as t; assert t.get_telemetry_client() is None\n"
    write_candidate(
        workspace,
        "check",
        "from harness.storage.store import import_mlflow; import_mlflow()\n"
        + script
        + "candidate = Candidate(models.Logistic())",
    )
    plain = {name: os.environ[name] for name in ("PATH", "HOME")}  # MLflow also stays silent under CI or pytest
    assert json_lines(run(workspace.root, "vet", "check", "--json", env=plain))[0]["accepted"]


def test_the_cache_keeps_to_its_size(workspace):
    configure(workspace, cache_gb=0)
    workspace.vet(TREES, LINEAR)
    assert not list(workspace.root.glob(".harness/cache/*/fit-*")) and len(workspace.predict()) == 300
