"""One suite for every model, encoder and resampler. A new part gets its tests by being listed."""

import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from harness import Candidate, UserError, encoders, models, resamplers
from harness.core.target import Target, Task
from harness.encoders.pipeline import fit_encoders
from harness.parts.part import Context
from harness.training.predictor import Predictor
from harness.workflows.predict import bundle
from harness.workflows.session import Session
from tests.support import gini, make_table, require, typed

MODELS = [
    models.LightGBM(),
    models.XGBoost(),
    models.CatBoost(n_estimators=40),
    models.Logistic(),
    models.RGF(),
    models.FFM(),
    models.ExtraTrees(n_estimators=20),
    models.RandomForest(n_estimators=20),
    models.EmbeddingNetwork(),
    models.AutoencoderNetwork(units=32),
    models.Sklearn(KNeighborsClassifier(25)),
]
ENCODERS = [
    encoders.Native(),
    encoders.OneHot(),
    encoders.Ordinal(),
    encoders.Count(),
    encoders.Target(),
    encoders.Hashing(),
    encoders.RankGauss(),
    encoders.Bins(),
    encoders.Splines(),
    encoders.Crosses(),
    encoders.Embeddings(),
    encoders.Autoencoder(units=32),
    encoders.Transformer(StandardScaler()),
]
RESAMPLERS = [resamplers.ClassWeights(), resamplers.Upsample(), resamplers.Downsample(bags=2), resamplers.Sandwich()]
TREES = models.LightGBM(n_estimators=40, learning_rate=0.1)
CANDIDATES = (
    {model.label: Candidate(model) for model in MODELS}
    | {encoder.label: Candidate(TREES, [encoder]) for encoder in ENCODERS}
    | {resampler.label: Candidate(models.Logistic(C=1.0), resampler=resampler, seeds=2) for resampler in RESAMPLERS}
)


def untidy(rows, seed, task="binary"):
    table = make_table(rows, seed, task)
    return table.assign(
        constant=1, empty=np.nan, huge=np.where(table["a"] > 2, np.inf, table["b"] * 1e200), text=table["id"] + "!"
    )


def need(part):
    if isinstance(part, models.FFM):
        require(importlib.util.find_spec("xlearn"), "xlearn")


def cross_validate(workspace, candidate):
    with Session(workspace.root) as session:
        return session.cross_validation(candidate).predictions().oof, session.data.target.y


@pytest.fixture(scope="module")
def real(new_workspace):
    return new_workspace(untidy(1500, 0), folds=2)


@pytest.fixture(scope="module")
def shuffled(new_workspace):
    table = untidy(1500, 0)
    return new_workspace(table.assign(y=np.random.default_rng(0).permutation(table["y"])), folds=2)


def test_every_part_is_listed():
    listed = {type(part).__name__ for part in (*MODELS, *ENCODERS, *RESAMPLERS)}
    exempt = {"Model", "Encoder", "Resampler", "Bag", "Linear"}  # bases; Linear is in the tests of amounts
    assert listed | exempt == {*models.__all__, *encoders.__all__, *resamplers.__all__}


@pytest.mark.parametrize("name", CANDIDATES)
def test_learns_signal_only_and_repeats(name, real, shuffled):
    candidate = CANDIDATES[name]
    need(candidate.model)
    oof, y = cross_validate(real, candidate)
    assert gini(y, oof) > 0.3
    assert oof.mean() == pytest.approx(y.mean(), abs=0.04)
    real.disk(free=True)
    assert np.array_equal(cross_validate(real, candidate)[0], oof)
    oof, y = cross_validate(shuffled, candidate)
    assert abs(gini(y, oof)) < 0.13


def test_predicts_the_same_in_a_new_process_whatever_else_is_in_the_file(real, tmp_path):
    rows = untidy(300, 1).drop(columns="y")
    rows.loc[:9, "city"], rows.loc[10:19, "city"], rows.loc[20:29, "a"] = "Atlantis", None, np.nan
    bundles, expected = {}, {}
    for name, candidate in CANDIDATES.items():
        if name != "FFM" or importlib.util.find_spec("xlearn"):
            bundles[name] = bundle(Session(real.root), None, real.vet(candidate, name=name, dry_run=True).candidate)
            predictor = Predictor(bundles[name])
            expected[name] = predictor.predict(rows)["y"].to_numpy()
            assert gini(untidy(300, 1)["y"], expected[name]) > 0.3, name
            alone = [predictor.predict(rows[row : row + 1])["y"][0] for row in (0, 10, 20)]
            assert alone == pytest.approx(expected[name][[0, 10, 20]], abs=1e-6), name
    (tmp_path / "in").write_bytes(pickle.dumps((bundles, rows[rows.columns[::-1]].assign(extra=1)[::-1])))
    script = (
        "import pickle; from harness.training.predictor import Predictor; bundles, rows = pickle.load(open('in', "
        "'rb'));"
        "pickle.dump({name: Predictor(one).predict(rows)['y'][::-1] for name, one in bundles.items()}, "
        "open('out', 'wb'))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name, found in pickle.loads((tmp_path / "out").read_bytes()).items():
        assert found.to_numpy() == pytest.approx(expected[name], abs=1e-6), name


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.label)
def test_any_model_takes_sparse_dense_and_codes_with_a_resampler(model, real):
    need(model)
    mixed = [
        encoders.Splines("a"),
        encoders.Bins("b"),
        encoders.Hashing("city"),
        encoders.Native("city"),
        encoders.Target("city"),
    ]
    oof, y = cross_validate(real, Candidate(model, mixed, resamplers.ClassWeights(), drop=["text"]))
    assert gini(y, oof) > 0.3 and oof.mean() == pytest.approx(y.mean(), abs=0.06)


@pytest.fixture(scope="module", params=["multiclass", "regression", "counts"])
def other_task(request, new_workspace):
    options = {"task": "regression", "metric": "poisson"} if request.param == "counts" else {}
    return new_workspace(untidy(1500, 0, request.param), folds=2, **options)


@pytest.mark.parametrize("model", [*MODELS[:-1], models.Linear()], ids=lambda model: model.label)
def test_other_tasks_are_learnt_or_declined(model, other_task):
    if other_task.understood.config.task in model.tasks:
        attempt = other_task.vet(Candidate(model, [encoders.Target()]), dry_run=True)
        assert attempt.accepted, attempt.reason
    else:
        with pytest.raises(UserError, match=f"{model.label} is for"):
            other_task.vet(Candidate(model))


@pytest.mark.parametrize("encoder", ENCODERS[:-1], ids=lambda encoder: encoder.label)
def test_encoded_noise_says_nothing_of_its_own_rows_labels(encoder):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(
        {"first": rng.integers(800, size=3000), "second": rng.integers(30, size=3000), "x": rng.random(3000)}
    )
    frame = typed(noise, {"first": "category", "second": "category", "x": "number"})
    y = (rng.random(3000) < 0.3).astype(np.int8)
    _, matrix = fit_encoders([encoder], frame, Target(Task("binary", ("0", "1")), y), Context(), 1)
    assert max(abs(gini(y, column)) for column in [*matrix.numbers, *matrix.codes]) < 0.1
