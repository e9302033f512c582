import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn import linear_model

from harness import CandidateFailed
from harness.core.folds import outer_folds
from harness.core.metrics import METRICS
from harness.core.predictions import Predictions
from harness.core.target import Labels, Task
from harness.selection import contributions, curation, newton
from harness.selection.judge import Terms, judge
from harness.selection.problem import OofColumn, Problem
from harness.selection.pruning import prune
from harness.selection.stack import Stack
from tests.support import gini

BINARY = Task("binary", ("0", "1"))


def world(rows=4000, count=4, seed=0, base=-2.0):
    """Labels, and the logits of candidates that each see the truth through noise of their own."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=rows)
    y = (rng.random(rows) < special.expit(1.2 * truth + base)).astype(np.int8)
    return y, 0.7 * (truth[:, None] + 0.8 * rng.normal(size=(rows, count))) + base, rng


def setup(y, logits, metric="gini", **beside):
    target = Labels(BINARY, y, **beside)
    folds = outer_folds(target, 5, 0)
    problem = Problem(target, folds, METRICS[metric])
    return problem, [column(problem, one, f"m{place}") for place, one in enumerate(logits.T)], folds


def column(problem, logits, name="new"):
    return OofColumn(problem, name, Predictions(special.expit(logits)[:, None]))


def standardized(values):
    return (values - values.mean(0)) / values.std(0)


@pytest.mark.parametrize(("rows", "penalty", "weighted"), [(2000, 1, False), (2000, 300, True), (120_000, 10, False)])
def test_cv_gini_equals_converged_scikit_learn(rows, penalty, weighted):
    y, logits, rng = world(rows, base=-3.5)
    weight = rng.uniform(0.2, 3, rows) if weighted else np.ones(rows)
    problem, columns, folds = setup(y, logits, weight=weight if weighted else None)

    def expected(features):
        model, scores = (linear_model.LogisticRegression(alpha=penalty, solver="newton-cholesky", tol=1e-12), [])
        for training, held in folds.split():
            model.fit(features[training], y[training], weight[training] / weight.mean())
            scores.append(gini(y[held], model.decision_function(features[held]), sample_weight=weight[held]))
        return np.mean(scores)

    verdict, _ = judge(Stack(problem, columns[:3], penalty=penalty), columns[3])
    assert verdict.stack_before == pytest.approx(expected(standardized(logits[:, :3])), abs=1e-5)
    assert verdict.stack_after == pytest.approx(expected(standardized(logits)), abs=1e-5)
    assert verdict.spearman["m1"] == pytest.approx(stats.spearmanr(logits[:, 1], logits[:, 3]).statistic, abs=1e-5)


@pytest.mark.parametrize(
    ("loss", "metric", "power"), [("squared", "rmse", 0), ("poisson", "poisson", 1), ("tweedie", "tweedie", 1.5)]
)
def test_regression_weights_equal_a_glm(loss, metric, power):
    _, logits, rng = world(3000, base=0)
    y = rng.poisson(np.exp(logits.mean(1))).astype(float)
    target = Labels(Task(loss, floor=1e-9 * bool(power)), y)
    problem = Problem(target, outer_folds(target, 5, 0), METRICS[metric])
    values = np.exp(logits) if power else logits
    stack = Stack(problem, [OofColumn(problem, "m", Predictions(one[:, None])) for one in values.T], penalty=1e-6)
    expected = linear_model.TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-10).fit(logits, y)
    weights, intercept = stack.plain_coefficients()
    assert [*weights, *intercept] == pytest.approx([*expected.coef_, expected.intercept_], abs=1e-4)


def test_multiclass_weights_minimize_the_log_loss():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(2000, 3))
    y = (truth + rng.gumbel(size=truth.shape)).argmax(1)
    logs = [special.log_softmax(truth + rng.normal(size=truth.shape), axis=1) for _ in range(2)]
    target = Labels(Task("multiclass", ("a", "b", "c")), y)
    problem = Problem(target, outer_folds(target, 5, 0), METRICS["logloss"])
    stack = Stack(problem, [OofColumn(problem, "m", Predictions(np.exp(one))) for one in logs], penalty=1e-6)

    def loss(point):
        return -special.log_softmax(point[0] * logs[0] + point[1] * logs[1] + [*point[2:], 0], axis=1)[
            range(2000), y
        ].sum()

    assert stack.plain_coefficients()[0] == pytest.approx(optimize.minimize(loss, np.zeros(4)).x[:2], abs=1e-4)


def test_with_time_the_meta_learner_never_sees_later_labels():
    y, logits, _ = world()
    time = np.arange(len(y))
    flipped = np.where(time >= len(y) * 5 // 6, 1 - y, y).astype(np.int8)
    first, second = (Stack(*setup(labels, logits, time=time)[:2], penalty=1).score.folds for labels in (y, flipped))
    assert len(first) == 4  # six blocks: one trains the models, and the next the meta-learner
    assert first[:-1] == pytest.approx(second[:-1], abs=1e-4)


@pytest.mark.parametrize("kind", ["noise", "member plus noise"])
@pytest.mark.parametrize("members", [0, 3])
def test_useless_candidates_are_rarely_accepted(kind, members):
    y, logits, rng = world()
    problem, columns, _ = setup(y, logits)
    stack = Stack(problem, columns[:members])
    base = logits[:, 0] if members and kind != "noise" else -2
    accepted = sum(judge(stack, column(problem, base + 0.3 * rng.normal(size=len(y))))[0].accepted for _ in range(200))
    assert accepted <= 6


def test_groups_leave_noise_no_easier_to_accept():
    y, logits, rng = world(500)
    rows = np.repeat(np.arange(500), 10)
    rates = {}
    for name, group in (("grouped", rows), ("ignored", None)):
        problem, columns, _ = setup(y[rows], logits[rows], group=group)
        stack = Stack(problem, columns[:2])
        noise = (column(problem, (logits[:, 0] + 0.5 * rng.normal(size=500))[rows]) for _ in range(200))
        rates[name] = np.mean([judge(stack, one)[0].accepted for one in noise])
    assert rates["grouped"] <= 0.03 and rates["ignored"] > 0.1


def test_verdicts_on_the_plain_cases():
    y, logits, _ = world(20_000)
    problem, columns, _ = setup(y, logits)
    stack = Stack(problem, columns[:1])
    first = judge(Stack(problem), columns[0])[0]
    assert first.accepted and first.stack_before is None and first.spearman == {}
    assert first.gain == pytest.approx(first.score)
    assert judge(stack, columns[1])[0].accepted
    assert "duplicate of m0" in judge(stack, column(problem, 0.1 * logits[:, 0] ** 3 / 9))[0].reason
    constant = judge(stack, column(problem, np.zeros(len(y))))[0]
    assert (
        "same value" in constant.reason
        and np.isfinite([constant.gain, constant.gain_se, constant.spearman_stack]).all()
    )


def test_a_loss_gains_by_falling():
    y, logits, _ = world()
    problem, columns, _ = setup(y, logits, "logloss")
    verdict = judge(Stack(problem, columns[:1]), columns[1])[0]
    assert verdict.gain == pytest.approx(verdict.stack_before - verdict.stack_after) and verdict.gain > 0


def test_scaling_all_weights_changes_nothing():
    y, logits, rng = world()
    weight, found = rng.uniform(0.1, 2, len(y)), []
    for factor in (1, 100):
        problem, columns, _ = setup(y, logits, weight=factor * weight)
        verdict = judge(Stack(problem, columns[:2]), columns[2])[0]
        found.append([verdict.accepted, verdict.gain, verdict.gain_se, verdict.penalty])
    assert found[0] == pytest.approx(found[1], abs=1e-6)


def test_few_rows_are_named_and_many_tries_raise_the_bar():
    y, logits, rng = world(1000)
    problem, columns, _ = setup(y, logits)
    assert "too few to tell" in judge(Stack(problem), column(problem, rng.normal(size=1000)))[0].reason
    stack = Stack(problem, columns[:1])
    assert judge(stack, columns[1])[0].accepted
    assert "best of 100000 tries" in judge(stack, columns[1], Terms(tries=100_000))[0].reason


def test_separable_labels_and_wild_logits_converge():
    y, logits, rng = world(300)
    problem, columns, _ = setup(y, logits)
    verdict = judge(Stack(problem, columns[:2], penalty=1), column(problem, 60.0 * y - 30 + rng.normal(size=300)))[0]
    assert verdict.stack_after == pytest.approx(1)


def test_curate_ignores_order_drops_copies_and_honours_its_limits():
    y, logits, rng = world(20_000, count=6)
    copy, opposite = (
        logits[:, [0]] + 0.01 * rng.normal(size=(len(y), 1)),
        logits[:, [1]] - logits.mean(1, keepdims=True),
    )
    problem, columns, _ = setup(y, np.hstack([logits, copy, opposite]))
    names = {member.name for member in curation.curate(problem, columns).members}
    assert names == {member.name for member in curation.curate(problem, columns[::-1]).members}
    assert {"m2", "m3", "m4", "m5"} <= names and not {"m0", "m6"} <= names
    assert len(curation.curate(problem, columns, max_members=3).members) == 3
    assert min(curation.curate(problem, columns, non_negative=True).plain_coefficients()[0]) > 0


def test_non_negative_weights_leave_out_what_would_be_subtracted():
    y, logits, rng = world(20_000, count=1)
    noise = rng.normal(size=(len(y), 1))
    problem, columns, _ = setup(y, np.hstack([logits + noise, noise]))
    assert min(curation.curate(problem, columns).plain_coefficients()[0]) < 0
    assert [member.name for member in curation.curate(problem, columns, non_negative=True).members] == ["m0"]


def test_a_curated_stack_keeps_its_projected_weights_through_a_verdict():
    y, logits, rng = world(3000, count=12)
    problem, columns, _ = setup(y, logits)
    curated = curation.curate(problem, columns, max_members=3)
    refitted = Stack(problem, curated.members, penalty=curated.penalty)
    verdict, after = judge(curated, column(problem, rng.normal(size=3000)))
    assert verdict.stack_before == curated.score.mean
    kept, lost = (np.abs(after.coefficients[1:4] - other.coefficients[1:]).max() for other in (curated, refitted))
    assert kept < lost / 5


def test_the_adjusted_score_removes_the_luck_of_choosing():
    rng, plain, adjusted = np.random.default_rng(0), [], []
    for _ in range(8):
        problem, columns, _ = setup((rng.random(800) < 0.3).astype(np.int8), rng.normal(size=(800, 20)))

        def luckiest(inner, columns=columns):
            return max((Stack(inner, [one], penalty=1) for one in columns), key=lambda stack: stack.score.mean)

        plain.append(luckiest(problem).score.mean)
        adjusted.append(curation.assess(luckiest(problem), luckiest).adjusted)
    assert np.mean(plain) > 0.06 and abs(np.mean(adjusted)) < 0.045
    assert not curation.curate(problem, columns).members


def test_replaying_without_figures_builds_the_judges_stack():
    y, logits, _ = world(count=10)
    problem, columns, _ = setup(y, logits)
    stack = Stack(problem)
    for one in columns:
        verdict, after = judge(stack, one)
        stack = after.retuned() if verdict.accepted else stack
    assert 1 < len(stack.members) < 10
    assert curation.vet_in_turn(Stack(problem), [(one, Terms()) for one in columns]).members == stack.members


def test_the_replay_turns_a_duplicate_away_as_the_judge_does():
    y, logits, _ = world(20_000, count=1)
    bent = np.exp(logits[:, 0])  # the same order on a poor scale, so that the straight one would gain in log loss
    problem, (first, second), _ = setup(y, np.column_stack([bent - 2, logits[:, 0]]), "logloss")
    verdict = judge(Stack(problem, [first]), second)[0]
    assert verdict.gain > 3 * verdict.gain_se and "duplicate" in verdict.reason
    assert curation.vet_in_turn(Stack(problem, [first]), [(second, Terms())]).members == (first,)


def amounts(y, columns, **beside):
    target = Labels(Task("squared"), y, **beside)
    problem = Problem(target, outer_folds(target, 5, 0), METRICS["rmse"])
    return problem, [OofColumn(problem, f"m{n}", Predictions(one[:, None])) for n, one in enumerate(columns)]


def test_a_clear_gain_is_accepted_beside_near_duplicates():
    """The members' small difference holds a signal, which the penalty keeps them from giving."""
    common, hidden, noise = np.random.default_rng(0).normal(size=(3, 5000))
    problem, columns = amounts(common + 0.6 * hidden + 0.4 * noise, [common, common + 0.004 * hidden, hidden])
    verdict, _ = judge(Stack(problem, columns[:2], penalty=10), columns[2])
    assert (verdict.stack_before, verdict.stack_after) == pytest.approx((0.72, 0.4), abs=0.02) and verdict.accepted


def test_a_clear_gain_is_accepted_where_the_score_test_over_all_time_sees_nothing():
    """The candidate helps in every scored block, and the first block, which is never scored, cancels that."""
    rng = np.random.default_rng(0)
    known, new, noise = rng.normal(size=(3, 12_000))
    effect = np.repeat([0, 3.0, 1, 0.2, -2.0, -2.2], 2000)
    for sign in (1, -1):
        problem, columns = amounts(known + sign * effect * new + noise, [known, new], time=np.arange(12_000))
        verdict = judge(Stack(problem, columns[:1]), columns[1])[0]
        assert verdict.accepted == (verdict.gain > 3 * verdict.gain_se)


def test_five_positives_and_no_signal_is_nothing_learned():
    rng, learnt = np.random.default_rng(0), 0
    for _ in range(40):
        y = (rng.permutation(300) < 5).astype(np.int8)
        problem, columns, _ = setup(y, rng.normal(size=(300, 8)) - 4)
        learnt += bool(curation.curate(problem, columns).members)
    assert learnt == 0
    problem, columns, _ = setup(y, 8.0 * y[:, None] + rng.normal(size=(300, 1)) - 4)
    assert curation.curate(problem, columns).members


def test_a_meta_learner_that_does_not_converge_says_so(monkeypatch):
    problem, columns, _ = setup(*world()[:2])
    monkeypatch.setattr(newton, "MOST_STEPS", 1)
    with pytest.raises(CandidateFailed, match="didn't converge"):
        judge(Stack(problem), columns[0])


@pytest.mark.parametrize(("most", "by_time"), [(None, False), (6, False), (None, True)])
def test_contributions_at_once_equal_a_fit_without_each(most, by_time):
    y, logits, _ = world(3000, count=12)
    problem, columns, _ = setup(y, logits, "logloss", time=np.arange(3000) if by_time else None)
    stack = curation.curate(problem, columns, most)
    assert len(contributions._outputs_without_each(stack)) == len(stack.members) > 4
    for member, found in zip(stack.members, contributions.contributions(stack).values()):
        expected = stack.score.gain_over(contributions.score_without(stack, member), problem.metric)
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("most", [1, 3, 8])
def test_after_pruning_no_swap_reproduces_the_fit_clearly_better(most):
    rng = np.random.default_rng(most)
    features = np.column_stack([np.ones(400), rng.normal(size=(400, 14)) @ rng.normal(size=(14, 14))])
    fit = rng.normal(size=15)

    def loss(places):
        return np.linalg.lstsq(features[:, [0, *(place + 1 for place in places)]], features @ fit)[1][0]

    kept = set(prune(fit, features.T @ features, 1, most, 1.0))
    swaps = itertools.product(kept, set(range(14)) - kept)
    assert len(kept) == most and loss(kept) < min(loss(kept - {out} | {back}) for out, back in swaps) + 5


@pytest.mark.parametrize("lead", [16, 30])
def test_classes_that_are_all_but_separated_settle_in_few_passes(lead, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(1120) % 32
    target = Labels(Task("multiclass", tuple(map(str, range(32)))), y.astype(np.int8))
    problem = Problem(target, outer_folds(target, 5, 0), METRICS["logloss"])
    leads = np.where(y < 4, lead, 7)[:, None] * np.eye(32)[y]
    shares = [special.softmax(leads + 2 * rng.normal(size=leads.shape), axis=1) for _ in range(2)]
    passes, gradients = [], newton.Design.gradients
    monkeypatch.setattr(newton.Design, "gradients", lambda *arguments: passes.append(1) or gradients(*arguments))
    stack = Stack(problem, [OofColumn(problem, "m", Predictions(one)) for one in shares])
    pooled = special.softmax(sum(map(np.log, shares)) * 7 / 4, axis=1)  # the best weights, for noise of variance 4
    assert stack.score.mean == pytest.approx(-np.log(pooled[np.arange(1120), y]).mean(), abs=0.02)
    assert len(passes) < 60
