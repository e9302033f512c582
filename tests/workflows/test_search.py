"""`curate`, `tune` and `search`."""

import signal
from concurrent.futures import CancelledError, Future
from dataclasses import replace

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from scipy.special import logit

from harness import Candidate, UserError, encoders, models, resamplers
from harness.recipes import loading
from harness.recipes.source import to_source
from harness.session import Session
from harness.usercode.contents import Contents
from tests.support import (
    LINEAR,
    TREES,
    answers,
    free_port,
    json_lines,
    make_table,
    noisy_truth,
    run,
    runs_of,
    search_until,
    serving,
    start,
    wait_until,
    write_candidate,
)

TABLE = make_table()
TUNABLE = Candidate(
    models.LightGBM(n_estimators=60, learning_rate=0.1),
    space={
        "model__num_leaves": IntDistribution(4, 32),
        "model__feature_fraction": FloatDistribution(0.6, 1),
        "encoders": [[], [encoders.Target()]],
        "resampler": [None, resamplers.ClassWeights()],
        "drop": [[], ["city"]],
    },
    name="tunable",
)


def names(status):
    return sorted(member.name for member in status.members)


def test_curate_drops_the_redundant_and_takes_back_the_rejected(new_workspace):
    table = make_table(6000)
    parts = [logit(noisy_truth(table["y"], 0.7, seed)) for seed in range(3)]
    first, second = parts[:2] + 0.5 * np.random.default_rng(0).normal(size=(2, len(table)))
    files = pd.DataFrame({"first": first, "second": second, "both": (parts[0] + parts[1]) / 2, "third": parts[2]})
    workspace = new_workspace(table)
    workspace.vet(files[["first", "second"]])
    workspace.vet(files[["both", "third"]], dry_run=True)
    status = workspace.curate(max_members=2, with_dry_runs=True)
    assert names(status) == ["both", "third"] and status.version == 3
    assert status.assessment.interval[0] < status.score < status.assessment.interval[1]
    assert workspace.curate(max_members=2, with_dry_runs=True).version == 3
    without = workspace.remove("third")
    assert status.assessment.contributions["third"][0] == pytest.approx(status.score - without.score, abs=1e-3)
    assert "third" not in names(workspace.curate())
    reverted = workspace.revert(2).score
    assert reverted == pytest.approx(workspace.status().attempts[1].stack_after, rel=1e-12)
    assert reverted == workspace.status().score
    assert names(workspace.status()) == ["first", "second"]


def test_a_curated_stack_is_what_the_next_verdict_starts_from(stacked):
    stacked.vet("xgboost_base", "logistic_base", "extra_trees")
    curated = stacked.curate(max_members=2)
    assert curated.stack.advisers and len(stacked.predict()) == 300
    assert stacked.vet(noisy_truth(TABLE["y"], 0.5)).stack_before == pytest.approx(curated.score, abs=1e-5)
    assert stacked.status(adjusted=True).assessment.adjusted > 0.5
    assert stacked.curate(non_negative=True).stack.non_negative


def test_tune_resumes_prunes_nests_and_writes_its_winner(workspace):
    workspace.vet(LINEAR)
    first = workspace.tune(TUNABLE, trials=4)
    tuning = workspace.tune(TUNABLE, trials=14)
    assert isinstance(tuning.study, optuna.Study) and tuning.study.study_name == first.study.study_name
    assert len({str(trial.params) for trial in tuning.study.trials}) == 14
    assert optuna.trial.TrialState.PRUNED in {trial.state for trial in tuning.study.trials}
    assert first.winner.accepted and first.winner.gain == pytest.approx(
        first.study.trials[np.argmax([t.value for t in first.study.trials[:4]])].value
    )
    assert first.winner.tries == 4 and first.winner.fit_seconds == 0 and "models.LightGBM(" in first.file.read_text()
    assert workspace.vet(first.file).repeated
    sessions = {one.info.run_id for one in runs_of(workspace, "session")}
    assert [one.data.tags["mlflow.parentRunId"] in sessions for one in runs_of(workspace, "trial")] == [True] * 14
    own = workspace.tune(TUNABLE, trials=2, objective="own")
    assert own.study.best_value == pytest.approx(own.winner.score)
    port = free_port()
    dashboard = ["optuna-dashboard", workspace.root / "optuna.log", "--host", "127.0.0.1", "--port", port]
    with serving(dashboard, f"http://127.0.0.1:{port}/api/studies", workspace.root):
        assert answers(f"http://127.0.0.1:{port}/api/studies/0")


@pytest.mark.usefixtures("commands_on_one_core")
def test_two_processes_share_a_session_and_users_code_reaches_the_file(workspace):
    source = """from optuna.distributions import FloatDistribution
def product(t): return t.assign(bc=t.b * t.c)
candidate = Candidate(models.Logistic(), space={"model__C": FloatDistribution(0.01, 1), "features": [product]})"""
    write_candidate(workspace, "mine", source)
    processes = [start(workspace.root, "tune", "mine", "--trials", 8, "--json") for _ in range(2)]
    assert [process.wait(300) for process in processes] == [0, 0], [process.stderr.read() for process in processes]
    assert 8 <= len(runs_of(workspace, "trial")) <= 9 and names(workspace.status()) == ["mine_tuned"]
    assert workspace.status().score > 0.58  # without the product it is 0.5


def test_tune_needs_a_space_and_knows_its_paths(workspace):
    with pytest.raises(UserError, match="no search space"):
        workspace.tune(TREES)
    with pytest.raises(UserError, match="Did you mean 'model'"):
        workspace.tune(Candidate(models.Logistic(), space={"modle__C": [1.0]}))


def test_every_starter_has_a_docstring_and_a_space_and_writes_back_as_itself(workspace):
    for named in loading.load_all(workspace.root):
        assert named.source.startswith('"""') and named.source.splitlines()[0].endswith('."""')
        if not isinstance(named.recipe, Candidate):
            continue
        assert named.recipe.space
        (workspace.root / "copy.py").write_text(to_source(named.recipe, 'A "copy".'))
        copy = loading.load(workspace.root, workspace.root / "copy.py").recipe
        assert Contents(replace(copy, space={})).digest == Contents(replace(named.recipe, space={})).digest


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_search_finds_ordinary_candidates_and_goes_on(task, new_workspace):
    workspace = new_workspace(make_table(task=task))
    first = search_until(workspace, 7)
    assert first.members and first.assessment and all(one.verdict or one.given_up for one in first.attempts)
    assert len(search_until(workspace, 3).attempts) == len(first.attempts) + 3 == 10
    assert workspace.vet(workspace.write(workspace.status().members[0].name)).repeated


@pytest.mark.parametrize("booster", [models.LightGBM, models.XGBoost, models.CatBoost])
def test_a_booster_that_is_still_learning_at_max_rounds_takes_larger_steps(booster, workspace):
    bounded = workspace.vet(Candidate(booster(learning_rate=0.002, max_rounds=60)))
    chosen = runs_of(workspace, "candidate")[0].data.params
    assert int(chosen["chosen.n_estimators"]) <= 66 and float(chosen["chosen.learning_rate"]) > 0.03
    assert bounded.score > workspace.vet(Candidate(booster(learning_rate=0.002, n_estimators=66))).score


def test_shuffled_labels_end_with_nothing_learned(new_workspace):
    workspace = new_workspace(TABLE.assign(y=np.random.default_rng(0).permutation(TABLE["y"])))
    status = search_until(workspace, 10)
    assert not status.members and "Nothing was learned" in status.notes[-1]
    assert "nothing was learned" in workspace.tune(TUNABLE, trials=6).winner.reason


def test_a_budget_ends_a_fit_that_would_take_hours(workspace):
    endless = Candidate(models.CatBoost(n_estimators=10**7), space={"model__depth": IntDistribution(5, 6)})
    with pytest.raises(UserError, match="No trial finished in time"):
        workspace.tune(endless, budget=2)
    assert workspace.vet(LINEAR).accepted


def test_ctrl_c_ends_a_search_with_a_curated_stack(workspace):
    def as_in_a_terminal():  # a shell's background job ignores SIGINT, and so would its children
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = start(workspace.root, "search", "--budget", 3000, "--json", preexec_fn=as_in_a_terminal)
    wait_until(lambda: workspace.status().vetted >= 3)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0 and "Traceback" not in err and "Stopped early" in out
    assert "RUNNING" not in {one.info.status for one in runs_of(workspace, "candidate")}
    assert json_lines(run(workspace.root, "status", "--json"))[0]["adjusted_score"] > 0.5


def test_a_candidate_that_is_given_up_before_its_turn_runs_no_job(workspace):
    with Session(workspace.root) as session:
        training = session.workshop.cross_validation(TREES)
        training.abandon()
        with pytest.raises(CancelledError):
            training.predictions()
    assert not list(workspace.root.glob(".harness/cache/*/fit-*"))


@pytest.mark.parametrize(("pace", "ends_it"), [(0.1, False), (60.0, True)])
def test_giving_up_costs_a_worker_only_if_its_fit_is_long(pace, ends_it, workspace, monkeypatch):
    begun, waiting, aborted = Future(), Future(), []
    begun.set_running_or_notify_cancel()
    with Session(workspace.root) as session:
        training = session.workshop.cross_validation(TREES)
        training._open, training._timed[False] = [begun, waiting], [pace]
        monkeypatch.setattr(session.workshop.executor, "abort", aborted.extend)
        training.abandon()
    assert waiting in aborted and (begun in aborted) == ends_it
