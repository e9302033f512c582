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
from harness.core.target import Labels, Task
from harness.encoders.pipeline import encode, fit_encoders
from harness.extending import check_part
from harness.parts.part import Context
from harness.session import Session
from harness.workflows.choice import Request, predictor_for
from tests.support import gini, make_table, out_of_fold, require, typed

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
    models.Kernel(region_rows=300),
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
    encoders.Discover(),
    encoders.RandomFormulas(count=10),
    encoders.Neighbours(),
    encoders.Words("city"),
    encoders.TextScores("city"),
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
    return out_of_fold(workspace, candidate), untidy(1500, 0)["y"]


@pytest.fixture(scope="module")
def real(new_workspace):
    return new_workspace(untidy(1500, 0), folds=2)


def test_every_part_is_listed():
    listed = {type(part).__name__ for part in (*MODELS, *ENCODERS, *RESAMPLERS)}
    exempt = {"Model", "Encoder", "Resampler", "Bag", "Linear"}  # bases; Linear is in the tests of amounts
    exempt |= {"RealMLP", "TabM", "TabICL", "SentenceEmbeddings"}  # in test_torch.py
    assert listed | exempt == {*models.__all__, *encoders.__all__, *resamplers.__all__}


@pytest.mark.parametrize("part", [*MODELS, *ENCODERS, *RESAMPLERS], ids=lambda part: part.label)
def test_passes_the_common_checks(part):
    need(part)
    check_part(part, ["binary"])


def test_predicts_the_same_in_a_new_process_whatever_else_is_in_the_file(real, tmp_path):
    rows = untidy(300, 1).drop(columns="y")
    rows.loc[:9, "city"], rows.loc[10:19, "city"], rows.loc[20:29, "a"] = "Atlantis", None, np.nan
    bundles, expected = {}, {}
    for name, candidate in CANDIDATES.items():
        if name != "FFM" or importlib.util.find_spec("xlearn"):
            vetted = real.vet(candidate, name=name, dry_run=True).candidate
            predictor = predictor_for(Session(real.root), Request(candidate=vetted))
            bundles[name] = predictor.stored()
            expected[name] = predictor.predict(rows)["y"].to_numpy()
            assert gini(untidy(300, 1)["y"], expected[name]) > 0.3, name
            alone = [predictor.predict(rows[row : row + 1])["y"][0] for row in (0, 10, 20)]
            assert alone == pytest.approx(expected[name][[0, 10, 20]], abs=1e-6), name
    (tmp_path / "in").write_bytes(pickle.dumps((bundles, rows[rows.columns[::-1]].assign(extra=1)[::-1])))
    script = (
        "import pickle; from harness.prediction.predictor import Predictor; bundles, rows = pickle.load(open('in', "
        "'rb'));"
        "pickle.dump({name: Predictor.from_stored(one).predict(rows)['y'][::-1] for name, one in bundles.items()}, "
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


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.label)
def test_a_features_sources_are_the_columns_that_move_it(encoder):
    table = make_table(600).assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) * 7, "h"))
    frame, y = typed(table[["city", "a", "day", "c"]]), table["y"].to_numpy(np.int8)
    states, matrix = fit_encoders([encoder], frame, Labels(Task("binary", ("0", "1")), y), Context(), 1)
    assert len(set(matrix.names)) == matrix.width and matrix.columns == ("city", "a", "day", "c")
    before = encode([encoder], states, frame).table(dense=True)
    for name in frame:
        after = encode([encoder], states, frame.assign(**{name: frame[name].array[::-1]})).table(dense=True)
        moved = ~np.isclose(before, after, equal_nan=True).all(axis=0)
        assert moved.any() and all(name in matrix.features[place].sources for place in np.flatnonzero(moved))
    for place, feature in enumerate(matrix.features):
        if feature.keeps_order:
            ordered = before[np.argsort(frame[feature.sources[0]].to_numpy()), place]
            assert (np.diff(ordered[~np.isnan(ordered)]) >= 0).all(), feature


def test_features_have_readable_names():
    table = make_table(600)
    parts = [encoders.OneHot(), encoders.Target(), encoders.RankGauss("b"), encoders.Crosses(["city", "a"])]
    target = Labels(Task("binary", ("0", "1")), table["y"].to_numpy(np.int8))
    names = fit_encoders(parts, typed(table[["city", "a", "b"]]), target, Context(), 1)[1].names
    assert (
        names[:5] == ["target(city)", "rankgauss(b)", "target(city × a)", "a", "city=(other)"] and "city=oslo" in names
    )
