"""How `search` learns from the table: the survey, what has paid, and races."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from harness import Candidate, models, resamplers
from harness.search import searching, survey
from harness.search.proposing import Proposer
from harness.search.racing import EarlyLook, GivenUp
from harness.session import Session
from tests.support import LINEAR, TREES, gini, make_table, out_of_fold, reviews, runs_of, search_until

ROWS = 3000
QUICK = Candidate(models.LightGBM(n_estimators=50, learning_rate=0.15, num_leaves=12))


def numbers(label, rows=ROWS):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(rows, 4)), columns=["debt", "income", "x", "z"])
    return table.assign(y=label(table, rng))


def by_ratio(table, rng):
    return rng.random(len(table)) < expit(6 * np.sin(2 * np.log(table["debt"] / table["income"])))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (lambda t, rng: rng.random(ROWS) < expit(0.2 * np.log(t["x"])), {"weak_signal", "no_derived", "no_local"}),
        (lambda t, rng: np.log(t["x"]) + 0.5 * rng.normal(size=ROWS), {"strong_signal", "no_derived", "no_local"}),
        (lambda t, rng: t["x"] * rng.gamma(9, size=ROWS), {"proportional"}),
        (lambda t, rng: 20 + np.log(t["x"]) + rng.normal(size=ROWS), {"no_proportional"}),
        (by_ratio, {"derived"}),
        (lambda t, rng: np.sin(3 * np.log(t["x"])) * np.sin(3 * np.log(t["z"])), {"local"}),
    ],
    ids=["weak", "plain", "multiplied", "added", "ratio", "hills"],
)
def test_a_first_models_residuals_show_what_the_table_is_like(label, expected, new_workspace):
    workspace = new_workspace(numbers(label))
    data = Session(workspace.root).tables.data
    assert survey.traits_of_residuals(data, out_of_fold(workspace, QUICK)) >= expected


def test_search_finds_and_names_a_ratio(new_workspace):
    status = search_until(new_workspace(numbers(by_ratio)), 6)
    assert status.discovered[0] in ("debt / income", "income / debt")


def test_search_reads_text_and_its_stack_predicts_and_exports(new_workspace, tmp_path):
    import mlflow.pyfunc

    workspace, new = new_workspace(reviews()), reviews(400, 1)
    assert "linear_words" in [attempt.candidate for attempt in search_until(workspace, 6).attempts]
    predicted = workspace.predict(new)["y"]
    assert gini(new["y"], predicted) > 0.8
    workspace.export(tmp_path / "model")
    exported = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert exported.predict(new)["y"].to_numpy() == pytest.approx(predicted)


def test_an_idea_that_holds_the_stack_is_tried_sooner_and_one_that_failed_later(new_workspace):
    workspace = new_workspace(numbers(lambda t, rng: np.sin(3 * np.log(t["x"])) * np.sin(3 * np.log(t["z"]))))
    workspace.vet(models.Kernel(), name="kernel")
    workspace.vet(models.Linear(), name="linear_splines")
    with Session(workspace.root) as session:
        proposer = Proposer(session)
        payoffs = {one.name: proposer._payoff(one, proposer._weights()) for one in proposer.prospects}
    assert payoffs["lgb_neighbours"] > payoffs["lgb_discovered"] == 1 > payoffs["lgb_from_linear"]


def test_boosters_take_larger_steps_only_where_time_is_short(new_workspace):
    workspace = new_workspace(make_table(ROWS))
    oof = out_of_fold(workspace, QUICK)

    def rates(core_seconds, first_took):
        with Session(workspace.root) as session:
            proposer = Proposer(session)
            proposer.note_time("first_look", first_took)
            proposer.survey(oof, core_seconds)
        chosen = [one for one in proposer.untried if one.name in ("lgb_from_linear", "xgb_shallow")]
        return [one.candidate.model.get_params()["learning_rate"] for one in chosen]

    assert rates(50, first_took=0.2) == rates(5000, first_took=60) == [0.06, 0.1]
    assert rates(50, first_took=60) == [0.12, 0.2]


@pytest.mark.parametrize(("times_its_cost", "is_tried"), [(1.6, False), (2.5, True)])
def test_most_of_the_time_is_never_staked_on_an_untimed_model(times_its_cost, is_tried, workspace):
    oof = out_of_fold(workspace, QUICK)
    with Session(workspace.root) as session:
        proposer = Proposer(session)
        proposer.untried = [one for one in proposer.untried if one.name == "kernel"]
        core_seconds = times_its_cost * proposer._costs()["kernel"]
        proposer.survey(oof, core_seconds)
        assert (proposer.next(core_seconds, first=False) is not None) == is_tried


def planned(workspace, core_seconds):
    """The untried candidates of a search with so much time, by name."""
    oof = out_of_fold(workspace, QUICK)
    with Session(workspace.root) as session:
        proposer = Proposer(session)
        proposer.survey(oof, core_seconds)
    return {one.name: one.candidate for one in proposer.untried}


@pytest.mark.parametrize(("slope", "is_thinned"), [(0.3, True), (3.0, False)], ids=["weak", "strong"])
def test_short_time_thins_a_weak_tables_majority_and_long_time_buys_final_fits(slope, is_thinned, new_workspace):
    workspace = new_workspace(numbers(lambda t, rng: slope * (np.log(t["x"]) - 1) + rng.logistic(size=ROWS) > 2))
    short, long = planned(workspace, 2), planned(workspace, 5000)
    assert isinstance(short["catboost"].resampler, resamplers.Downsample) == is_thinned
    assert isinstance(short["lgb_sandwich"].resampler, resamplers.Sandwich) and long["catboost"].resampler is None
    assert long["catboost"].final_fit and not short["catboost"].final_fit and not long["lgb_from_linear"].final_fit


def test_a_race_stops_only_what_is_both_behind_and_nothing_new(new_workspace):
    workspace = new_workspace(make_table(ROWS))
    workspace.vet(LINEAR)
    with Session(workspace.root) as session:
        history = session.ledger.history()
        stack = session.stacks.load(history.stack, history)

        def race(candidate):
            EarlyLook(stack, session.workshop.cross_validation(candidate)).require_promise()

        race(Candidate(TREES.model, keep=["b", "c"]))  # behind, and new
        race(Candidate(models.Logistic(C=0.5), LINEAR.encoders))  # nothing new, and level
        with pytest.raises(GivenUp, match="is behind linear"):
            race(Candidate(models.Logistic(C=1.0), keep=["a"]))
    assert len(list(workspace.root.glob(".harness/cache/*/fit-2-*"))) == 1  # the member's


def test_what_is_given_up_is_recorded_as_such_and_not_tried_again(workspace, monkeypatch):
    def hopeless(look):
        raise GivenUp("it is hopeless.")

    monkeypatch.setattr(searching, "WORTH_A_RACE", 0)
    monkeypatch.setattr(EarlyLook, "require_promise", hopeless)
    search_until(workspace, 6)
    status = search_until(workspace, 3)
    given_up = [attempt for attempt in status.attempts if attempt.outcome == "given up"]
    assert len(given_up) >= 4 and status.members and status.vetted == 9 - len(given_up)
    assert {(attempt.verdict, attempt.reason) for attempt in given_up} == {(None, "it is hopeless.")}
    runs = [one for one in runs_of(workspace, "candidate") if one.data.tags.get("verdict") == "given up"]
    assert len(runs) == len(given_up) and {one.info.status for one in runs} == {"FINISHED"}
    assert "given up" in workspace.report().read_text()
