"""Imported predictions: their scale and unit, and the checks on their test side."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import log_loss

from harness import UserError
from harness.core.metrics import gini, gini_error
from harness.core.target import Labels, Task
from harness.importing.pairing import pair_folder
from tests.support import LINEAR, make_table, noisy_truth


def truth(rows, seed, rate=-1.5, strength=1.5):
    rng = np.random.default_rng(seed)
    logit = rate + strength * rng.normal(size=rows)
    return pd.DataFrame({"a": logit, "y": rng.random(rows) < special.expit(logit)}), logit


@pytest.mark.parametrize("reading", ["one below zero", "a linear model's", "logits", "narrow logits"])
def test_values_reach_the_stack_as_the_probabilities_that_they_are(reading, new_workspace):
    table, logit = truth(5000, 0, *((0, 0.2) if reading == "narrow logits" else ()))
    right = special.expit(logit)
    values = logit
    if reading == "one below zero":
        values = np.where(right == right.min(), -0.0001, right)
    elif reading == "a linear model's":
        values = np.polyval(np.polyfit(logit, table["y"], 1), logit)
    workspace = new_workspace(table, metric="logloss")
    attempt = workspace.vet(values)
    expected = right if "logits" in reading else values.clip(0, 1)
    assert workspace.predict(oof=True, candidate="imported")["y"].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert attempt.accepted and attempt.stack_after < log_loss(table["y"], right) * 1.1


def test_a_scale_in_doubt_is_asked_for(new_workspace):
    table, logit = truth(2000, 0)
    workspace, margins = new_workspace(table), logit / 20
    with pytest.raises(UserError, match="could be probabilities, logits or scores.*--scale"):
        workspace.vet(margins)
    for scale, message in (("probability", "can't hold probabilities"), ("rate", "one of 'probability'")):
        with pytest.raises(UserError, match=message):
            workspace.vet(margins, scale=scale)
    assert "read as scores" in " ".join(workspace.vet(margins, scale="score").notes)


def policies(rows, seed, low, high):
    rng = np.random.default_rng(seed)
    rate, years = np.exp(-1 + 0.6 * rng.normal(size=rows)), rng.uniform(low, high, rows)
    return pd.DataFrame({"years": years, "y": rng.poisson(rate * years)}), rate


@pytest.mark.parametrize("exposure", [(0.05, 1), (0.4, 1.6), (30, 365)])
@pytest.mark.parametrize("unit", ["rates", "amounts"])
def test_rates_and_amounts_are_told_from_the_totals(unit, exposure, new_workspace):
    (table, rate), (new, new_rate) = policies(5000, 0, *exposure), policies(500, 1, *exposure)
    workspace = new_workspace(table, exposure="years", test=new)
    oof, test = (rate, new_rate) if unit == "rates" else (rate * table["years"], new_rate * new["years"])
    assert workspace.vet(np.asarray(oof), test_predictions=np.asarray(test)).accepted
    assert workspace.predict()["y"].to_numpy() == pytest.approx(new_rate * new["years"], rel=0.15)


def test_a_unit_in_doubt_is_asked_for(new_workspace):
    table, rate = policies(400, 0, 0.8, 1.1)
    workspace = new_workspace(table, exposure="years")
    with pytest.raises(UserError, match="--scale amount or --scale rate"):
        workspace.vet(rate)
    workspace.vet(rate, scale="rate")
    assert workspace.predict(oof=True, candidate="imported")["y"].to_numpy() == pytest.approx(rate * table["years"])


def test_test_predictions_in_the_other_unit_are_refused(new_workspace):
    (table, rate), (new, new_rate) = policies(5000, 0, 0.05, 1), policies(500, 1, 0.05, 1)
    with pytest.raises(UserError, match="seems to hold rates"):
        new_workspace(table, exposure="years", test=new).vet(rate * table["years"], test_predictions=new_rate)


(EVEN, LOGIT), (NEW, NEW_LOGIT) = truth(3000, 0, rate=0), truth(1000, 1, rate=0)


def model(seed):
    rng = np.random.default_rng([seed, 9])
    return [special.expit(logit + 0.7 * rng.normal(size=len(logit))) for logit in (LOGIT, NEW_LOGIT)]


@pytest.mark.parametrize("witness", ["trained", "imported"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda p: 1 - p, "run against"),
        (np.flip, "have little to do with"),
        (lambda p: p / 3, "another scale"),
        (special.expit, "another scale"),
    ],
)
def test_faulty_test_predictions_are_held_back(fault, reason, witness, new_workspace):
    workspace, (oof, test) = new_workspace(EVEN, test=NEW), model(0)
    workspace.vet(LINEAR) if witness == "trained" else workspace.vet(model(1)[0], test_predictions=model(1)[1])
    attempt = workspace.vet(oof, test_predictions=fault(test), name="theirs")
    assert attempt.held_back and reason in attempt.reason
    assert not workspace.vet(oof, test_predictions=test, name="theirs").held_back
    assert not workspace.vet(oof, test_predictions=fault(test), trust=True).held_back


@pytest.mark.parametrize("flipped", range(3))
def test_in_a_folder_only_the_flipped_file_is_held_back(flipped, new_workspace, tmp_path):
    for seed in range(3):
        oof, test = model(seed)
        np.save(tmp_path / f"oof_{seed}.npy", oof)
        np.save(tmp_path / f"test_{seed}.npy", 1 - test if seed == flipped else test)
    held = [attempt.held_back for attempt in new_workspace(EVEN, test=NEW).vet(tmp_path)]
    assert held == [seed == flipped for seed in range(3)]


@pytest.mark.parametrize(
    "pairs",
    [
        [("xgb13_oof_cv0.9201.csv", "xgb13_sub_cv0.9201.csv"), ("xgb13_oof_cv0.9188.csv", "xgb13_sub_cv0.9188.csv")],
        [("lgb_oof_cv0.92.csv", "lgb_sub_lb0.91.csv"), ("nn_oof_preds.npy", "nn_test_preds.npy")],
        [("cat_cv.csv", "cat_cv_submission.csv"), ("rf_train_pred.csv", "rf_pred.csv")],
    ],
)
def test_files_are_paired_whatever_scores_their_names_carry(pairs, tmp_path):
    for name in sum(pairs, ()):
        (tmp_path / name).touch()
    assert {(oof.name, test.name) for _, oof, test in pair_folder(tmp_path, set())} == set(pairs)


@pytest.mark.parametrize("task", ["binary", "counts"])
def test_the_error_of_a_gini_equals_its_spread_over_noise(task):
    rng = np.random.default_rng(0)
    y = make_table(2000, task=task)["y"].to_numpy()
    target = Labels(Task("binary" if task == "binary" else "poisson"), y, rng.lognormal(0, 2, 2000))
    spread = np.std([gini(target, rng.random((2000, 1)))[0] for _ in range(400)])
    assert gini_error(target) == pytest.approx(spread, rel=0.15)


def test_noise_under_heavy_weights_is_rejected_and_not_held_back(new_workspace):
    table = make_table().assign(w=np.random.default_rng(0).lognormal(0, 2.5, 1200))
    workspace = new_workspace(table, weight="w")
    workspace.vet(LINEAR)
    noise = pd.DataFrame({f"n{seed}": noisy_truth(table["y"], 0, seed) for seed in range(20)})
    assert not any(attempt.held_back for attempt in workspace.vet(noise))


def test_test_predictions_with_two_classes_swapped_are_held_back(new_workspace):
    workspace = new_workspace(make_table(task="multiclass"), test=make_table(300, 1, "multiclass"))
    workspace.vet(LINEAR)
    oof, test = (workspace.predict(oof=oof, candidate="linear").iloc[:, 1:4].to_numpy() for oof in (True, False))
    assert workspace.vet(oof, test_predictions=test[:, [1, 0, 2]]).held_back
