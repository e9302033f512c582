import os
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import preprocessing
from sklearn.feature_extraction import FeatureHasher

from harness import Candidate, CandidateFailed, UserError, encoders, models, resamplers
from harness.core.target import Labels, Task
from harness.models.bitmask import BitmaskForest
from harness.parts import networks
from harness.parts.matrix import Matrix
from harness.parts.part import Context
from harness.session import Session
from tests.support import make_table, runs_of, typed

BINARY = Task("binary", ("0", "1"))


@pytest.fixture(scope="module")
def rows():
    table = make_table(3000)
    return typed(table, {"a": "number", "city": "category"}), Labels(BINARY, table["y"].to_numpy(np.int8))


@pytest.mark.parametrize("rare", [0, 1])
def test_sandwich_parts_are_disjoint_and_cover_the_majority(rare):
    y = np.where(np.arange(2700) < 100, rare, 1 - rare)
    bags = resamplers.Sandwich().plan(y, np.random.default_rng(0))
    assert len(bags) == 26 and all(set(range(100)) <= set(bag.rows) for bag in bags)
    assert sorted(np.concatenate([bag.rows[100:] for bag in bags])) == list(range(100, 2700))


def test_a_ratio_of_26_gives_130_fits(new_workspace):
    workspace = new_workspace(make_table(2700).assign(y=(np.arange(2700) < 100).astype(int)))
    with Session(workspace.root) as session:
        training = session.workshop.cross_validation(
            Candidate(models.LightGBM(n_estimators=2), resampler=resamplers.Sandwich())
        )
        assert sum(len(group["fits"]) for group in training.models()) == 130


@pytest.mark.parametrize(
    ("leaves", "objective"), [(2, "binary"), (8, "regression"), (31, "multiclass"), (64, "binary")]
)
def test_bitmask_scoring_equals_lightgbm(leaves, objective):
    rng = np.random.default_rng(0)

    def features(count, new):
        numbers = [
            rng.normal(size=count).astype(np.float32),
            rng.integers(-3, 4, count).astype(np.float32),
            rng.random(count, np.float32),
        ]
        for column in numbers if new else numbers[:1]:  # NaN where training saw some, and where it saw none
            column[rng.random(count) < 0.2] = np.nan
        codes = [rng.integers(levels + 40 * new, size=count).astype(np.int32) for levels in (3, 100)]
        return Matrix(count, numbers, codes, [3, 100], [sparse.random(count, 5, 0.3, "csr", np.float32, rng)])

    train, new = features(5000, False), features(5000, True)
    signal = (
        np.nan_to_num(train.numbers[0], nan=2)
        + train.numbers[1]
        + np.sin(train.codes[1])
        + 3 * train.sparse[0][:, 2].toarray()[:, 0]
    )
    y = np.digitize(signal + rng.normal(size=5000), [0, 2] if objective == "multiclass" else [1])
    settings = {
        "objective": objective,
        "num_class": 3 if objective == "multiclass" else 1,
        "num_leaves": leaves,
        "verbosity": -1,
        "num_threads": 1,
    }
    booster = lightgbm.train(settings, lightgbm.Dataset(train.table(), y, categorical_feature=train.code_places), 300)
    for matrix in (train, new):
        expected = booster.predict(matrix.table(), raw_score=True, num_threads=1).reshape(5000, -1)
        assert np.abs(BitmaskForest.parse(booster.model_to_string()).raw(matrix).T - expected).max() < 1e-9


@pytest.mark.parametrize(
    "settings",
    [{"num_leaves": 200, "min_data_in_leaf": 1}, {"linear_tree": True}, {"boosting": "rf"}, {"zero_as_missing": True}],
)
def test_models_that_bitmasks_dont_cover_go_to_lightgbm(settings, rows):
    matrix = encoders.Native().fit(*rows, Context())[1]
    model = models.LightGBM(n_estimators=5, **settings)
    state = model.fit(matrix, rows[1], Context())
    expected = lightgbm.Booster(model_str=state["text"]).predict(matrix.table())
    assert model.load(state, BINARY, 1)(matrix)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("model", [models.LightGBM, models.XGBoost, models.CatBoost])
def test_boosters_give_the_same_on_any_number_of_threads(model, rows):
    matrix, model = encoders.Native().fit(*rows, Context())[1], model(n_estimators=30)
    one, two = (model.load(model.fit(matrix, rows[1], Context(0, threads)), BINARY, 1)(matrix) for threads in (1, 2))
    assert np.array_equal(one, two)


def test_numpy_forward_pass_equals_keras():
    shape = networks.Shape(8, (16, 8), 1, BINARY, 32, 32, 0.01, 0.3, ((8, 2), (16, 4)), 1e-3)
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(32, 8)).astype(np.float32), rng.integers(8, size=(32, 2)).astype(np.int32)
    batches = networks.batches(32, 32, lambda _: (inputs, (inputs[0][:, :1] > 0).astype(np.float32)), rng)
    weights = networks.train(shape, networks.initial_weights(shape, rng), batches, Context())
    expected = networks.compiled(shape).predict(inputs, verbose=0)
    assert networks.forward(weights, inputs[0], list(inputs[1].T))[-1] == pytest.approx(expected, abs=1e-5)


def test_encoders_agree_with_scikit_learn(rows):
    frame, target = rows
    text, number = frame[["city"]].astype("str"), frame[["a"]]

    def ours(encoder, columns, refit=False):
        state, matrix = encoder.fit(frame[columns], target, Context())
        return (encoder.transform(state, frame[columns]) if refit else matrix).table(dense=True)

    assert np.array_equal(ours(encoders.Ordinal(), ["city"]), preprocessing.OrdinalEncoder().fit_transform(text) + 1)
    assert np.array_equal(ours(encoders.Count(), ["city"])[:, 0], text.groupby("city")["city"].transform("size"))
    one_hot = preprocessing.OneHotEncoder(sparse_output=False).fit_transform(text)
    assert sorted(map(tuple, ours(encoders.OneHot(), ["city"])[:, 1:].T)) == sorted(map(tuple, one_hot.T))
    hashed = FeatureHasher(2**15, input_type="string", alternate_sign=False).transform(
        [f"city={city.lower()}"] for city in text["city"]
    )
    assert np.array_equal(ours(encoders.Hashing(), ["city"]), hashed[:, np.unique(hashed.indices)].toarray())
    means = preprocessing.TargetEncoder(smooth=20.0).fit(text, target.y).transform(text)
    effects = stats.logistic.ppf(means) - stats.logistic.ppf(target.y.mean())
    assert ours(encoders.Target(smoothing=20.0), ["city"], refit=True) == pytest.approx(effects, abs=1e-5)
    shares = stats.rankdata(number, axis=0) / 3000
    assert stats.norm.cdf(ours(encoders.RankGauss(), ["a"])) == pytest.approx(shares, abs=2e-3)
    splines = preprocessing.SplineTransformer(degree=2, knots=np.linspace(0, 1, 5)[:, None]).fit_transform(shares)
    assert ours(encoders.Splines(), ["a"]) == pytest.approx(splines, abs=1e-2)
    assert ours(encoders.Bins(), ["a"]).sum(axis=0)[1:] == pytest.approx([300] * 10, abs=2)


def test_target_encoding_respects_weights_groups_and_time():
    frame = typed(pd.DataFrame({"level": np.arange(600) % 30}), {"level": "category"})
    y = (np.arange(600) % 30 < 10).astype(np.int8)

    def encode(labels, **beside):
        return encoders.Target(smoothing=5.0).fit(frame, Labels(BINARY, labels, **beside), Context())

    assert not encode(y, group=np.arange(600) % 30)[1].numbers[0].any()
    later_flipped = np.where(np.arange(600) < 300, y, 1 - y).astype(np.int8)
    first, second = (encode(labels, time=np.arange(600))[1].numbers[0][:400] for labels in (y, later_flipped))
    assert first.any() and np.array_equal(first, second)
    effects = encode(later_flipped, weight=(np.arange(600) < 300) * 2.0)[0]["level"]["effects"][0]
    assert effects.max() > 1  # the flipped half weighs nothing; unweighted, the halves cancel


def test_an_encoding_too_large_for_memory_is_refused():
    with pytest.raises(UserError, match="GiB for 1,000,000 rows"):
        Matrix(10**6, sparse=[sparse.csr_matrix((10**6, 10**7))]).table(dense=True)


@pytest.mark.parametrize(
    ("model", "cause"), [(models.RGF(algorithm="nonsense"), "RGF ended"), (models.FFM(k=-1), "xLearn")]
)
def test_a_crash_in_a_program_is_a_failed_run_and_leaves_no_files(model, cause, workspace):
    with pytest.raises(CandidateFailed, match=cause):
        workspace.vet(model)
    (run,) = runs_of(workspace, "candidate")
    assert run.info.status == "FAILED" and cause in run.data.tags["mlflow.note.content"]
    from harness.training.workers import shared_pool

    folders = [worker.folder for worker in shared_pool(None)._idle]
    assert all(Path(folder).parent == Path(tempfile.gettempdir()) and not os.listdir(folder) for folder in folders)


def test_without_xlearn_ffm_says_how_to_get_it(workspace, monkeypatch):
    import importlib.util

    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "xlearn" else find(name, *rest)
    )
    with pytest.raises(UserError, match=r'pip install "\.\[ffm\]"'):
        workspace.vet("ffm")


@pytest.mark.parametrize("model", [models.XGBoost, models.CatBoost, models.EmbeddingNetwork])
@pytest.mark.skipif(Path("/dev/nvidia0").exists(), reason="this machine has a GPU")
def test_asking_for_a_missing_gpu_never_trains_on_the_cpu(model, workspace):
    with pytest.raises((UserError, CandidateFailed), match="GPU|CUDA"):
        workspace.vet(model(gpu=True))


@pytest.mark.parametrize("booster", [models.LightGBM, models.XGBoost])
def test_a_booster_on_two_columns_finds_their_interaction(booster, workspace):
    assert workspace.vet(Candidate(booster(), keep=["b", "c"])).score > 0.4


def test_zero_is_a_value_and_not_a_default():
    frame, y = pd.DataFrame({"k": pd.Categorical(list("aabbb") * 20)}), np.tile([1.0, 3.0, 10.0, 20.0, 30.0], 20)
    encoder = encoders.Target(smoothing=0)
    state, _ = encoder.fit(frame, Labels(Task("squared"), y), Context())
    assert encoder.transform(state, frame).numbers[0][1:3] == pytest.approx(np.array([2, 20]) - y.mean())
    for mistake in (lambda: models.Logistic(C=0), lambda: resamplers.Downsample(bags=0)):
        with pytest.raises(UserError, match="not 0"):
            mistake()
