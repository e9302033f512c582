import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from harness.core.metrics import METRICS, Metric
from harness.core.ordering import inner, unit_ranks
from harness.core.target import Labels, Task
from harness.selection.scoring import Scorer


def pairwise_gini(y, p, sample_weight):
    w = np.ones(len(y)) if sample_weight is None else sample_weight
    pairs = np.outer(w, w) * (y[:, None] - y)
    return (pairs * np.sign(p[:, None] - p)).sum() / (pairs * np.sign(y[:, None] - y)).sum()


def nce(y, p, sample_weight):
    rate = np.full(len(y), np.average(y, weights=sample_weight))
    return 1 - reference.log_loss(y, p, sample_weight=sample_weight) / reference.log_loss(
        y, rate, sample_weight=sample_weight
    )


REFERENCES = {
    ("binary", "gini"): lambda y, p, **weights: 2 * reference.roc_auc_score(y, p, **weights) - 1,
    ("binary", "auc"): reference.roc_auc_score,
    ("binary", "average_precision"): reference.average_precision_score,
    ("binary", "logloss"): reference.log_loss,
    ("binary", "nce"): nce,
    ("binary", "accuracy"): lambda y, p, **weights: reference.accuracy_score(y, p > 0.5, **weights),
    ("multiclass", "logloss"): reference.log_loss,
    ("multiclass", "accuracy"): lambda y, p, **weights: reference.accuracy_score(y, p.argmax(1), **weights),
    ("squared", "gini"): pairwise_gini,
    ("squared", "rmse"): reference.root_mean_squared_error,
    ("squared", "rmsle"): reference.root_mean_squared_log_error,
    ("squared", "mae"): reference.mean_absolute_error,
    ("squared", "poisson"): reference.mean_poisson_deviance,
    ("squared", "tweedie"): lambda y, p, **weights: reference.mean_tweedie_deviance(y, p, power=1.5, **weights),
}


def sample(loss, rows, seed, digits=6, weighted=False):
    rng = np.random.default_rng(seed)
    if loss == "multiclass":
        p = rng.dirichlet([2, 2, 2], rows)
        y = (rng.random(rows)[:, None] > p.cumsum(1)).sum(1)
        y[:3] = range(3)
    else:
        p = np.clip(rng.random((rows, 1)).round(digits), 0.05, 0.95)
        y = (rng.random(rows) < p[:, 0]).astype(np.int8) if loss == "binary" else rng.poisson(p[:, 0]).astype(float)
        y[:2] = 0, 1
    task = Task(loss, ("a", "b", "c") if loss == "multiclass" else ())
    return Labels(task, y, rng.integers(1, 4, rows).astype(float) if weighted else None), p


def test_every_metric_has_a_reference():
    assert {name for _, name in REFERENCES} == set(METRICS)


@pytest.mark.parametrize(("loss", "name"), REFERENCES)
@given(st.integers(5, 200), st.integers(0, 999), st.sampled_from([1, 6]), st.booleans())
def test_equals_scikit_learn(loss, name, rows, seed, digits, weighted):
    target, p = sample(loss, rows, seed, digits, weighted)
    expected = REFERENCES[loss, name](target.y, p if loss == "multiclass" else p[:, 0], sample_weight=target.weight)
    assert METRICS[name].measure(target, p)[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("loss", "name"), REFERENCES)
def test_a_weight_of_two_is_a_duplicated_row(loss, name):
    target, p = sample(loss, 200, 0, weighted=True)
    rows = np.repeat(np.arange(200), target.weight.astype(int))
    duplicated = METRICS[name].measure(Labels(target.task, target.y[rows]), p[rows])[0]
    assert METRICS[name].measure(target, p)[0] == pytest.approx(duplicated)


@pytest.mark.parametrize(("loss", "name"), REFERENCES)
def test_standard_error_is_the_spread_over_fresh_samples(loss, name):
    measured = [METRICS[name].measure(*sample(loss, 600, seed, weighted=True)) for seed in range(300)]
    claimed = np.mean([np.linalg.norm(influence) for _, influence in measured])
    assert claimed == pytest.approx(np.std([score for score, _ in measured]), rel=0.15)


def test_bootstrap_agrees_with_delong():
    target, p = sample("binary", 800, 0)
    by_influence = np.linalg.norm(Scorer(target, METRICS["auc"])(p)[1])
    by_bootstrap = np.linalg.norm(Scorer(target, Metric(reference.roc_auc_score, True))(p)[1])
    assert by_bootstrap == pytest.approx(by_influence, rel=0.25)


def test_repeating_rows_in_groups_leaves_the_error_as_it_was():
    target, p = sample("binary", 400, 0)
    rows = np.repeat(np.arange(400), 9)
    grouped = Scorer(Labels(target.task, target.y[rows], group=rows), METRICS["gini"])(p[rows])[1]
    assert np.linalg.norm(grouped) == pytest.approx(np.linalg.norm(Scorer(target, METRICS["gini"])(p)[1]), rel=0.01)


@given(
    st.integers(10, 9000), st.integers(0, 999), st.sampled_from([0, 2, 6]), st.sampled_from([np.float32, np.float64])
)
def test_spearman_equals_scipy_with_ties_and_signs(rows, seed, digits, dtype):
    first, noise = np.random.default_rng(seed).normal(size=(2, rows))
    first, second = (2 * first).round(digits).astype(dtype), (first + noise).round(digits).astype(dtype)
    found = inner(unit_ranks(first[None]), unit_ranks(second[None]))
    assert found == pytest.approx(stats.spearmanr(first, second).statistic, abs=1e-5)


def test_a_constant_rate_has_no_gini_whatever_the_exposure():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.01, 1, 5000)
    target = Labels(Task("poisson"), rng.poisson(0.3 * exposure).astype(float), exposure=exposure)
    for rate in rng.uniform(0.01, 900, 20):
        assert METRICS["gini"].measure(target, rate * exposure[:, None])[0] == pytest.approx(0, abs=1e-12)
