"""The parts of the `torch` extra."""

import importlib.util
import pickle

import numpy as np
import pandas as pd
import pytest

from harness import Candidate, UserError, encoders, models
from harness.core.errors import NotApplicable
from harness.core.target import Labels, Task
from harness.encoders.pipeline import encode, fit_encoders
from harness.extending import check_part
from harness.parts.matrix import Matrix
from harness.parts.part import Context
from tests.support import gini, make_table, require, reviews, typed

NETWORKS = [
    models.RealMLP(n_epochs=12, hidden_sizes=[32], batch_size=64),
    models.TabM(n_epochs=10, tabm_k=4, d_block=32, batch_size=32, lr=0.01),
]
BINARY = Task("binary", ("0", "1"))


@pytest.fixture(autouse=True, scope="module")
def extra():
    require(importlib.util.find_spec("pytabkit"), "the torch extra")


@pytest.mark.parametrize("model", NETWORKS, ids=lambda model: model.label)
def test_a_network_passes_the_common_checks(model):
    check_part(model, ["binary"])


@pytest.mark.parametrize("model", NETWORKS, ids=lambda model: model.label)
@pytest.mark.parametrize("task", [Task("multiclass", ("a", "b", "c")), Task("squared")], ids=lambda task: task.kind)
def test_a_network_learns_the_other_tasks(model, task):
    values = np.random.default_rng(0).normal(size=(900, 3))
    y = np.digitize(values[:, 0], [-0.5, 0.5]) if task.classes else 50 + 10 * values[:, 0]
    state = model.fit(Matrix.of(values[:700]), Labels(task, y[:700]), Context())
    predicted = model.load(state, task, 1)(Matrix.of(values[700:]))
    error = np.mean(predicted.argmax(axis=1) != y[700:]) if task.classes else np.std(predicted[:, 0] - y[700:]) / 10
    assert error < 0.25 and predicted.mean() == pytest.approx(1 / 3 if task.classes else 50, rel=0.05)


def test_a_misspelt_setting_and_a_missing_library_are_named(monkeypatch):
    with pytest.raises(UserError, match="Did you mean 'n_epochs'"):
        models.RealMLP(n_epoch=3).fit(Matrix.of(np.eye(4)), Labels(BINARY, np.arange(4) % 2), Context())
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(NotApplicable, match=r'pip install "\.\[torch\]"'):
        models.TabM().check(BINARY)


def test_a_gpu_that_is_not_there_stops_the_fit(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match="finds no GPU"):
        models.TabM(gpu=True).fit(Matrix.of(np.eye(4)), Labels(BINARY, np.arange(4) % 2), Context())


@pytest.fixture(scope="module")
def tiny_weights(tmp_path_factory):
    """Checkpoints in TabICL's own format, of an untrained model with one small block of each sort."""
    import torch
    from tabicl._model.tabicl import TabICL

    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    small = {"embed_dim": 32, "col_num_blocks": 1, "col_num_inds": 4, "row_num_blocks": 1, "icl_num_blocks": 1}
    for kind, classes in (("classifier", 10), ("regressor", 0)):
        config = small | {"max_classes": classes, "col_nhead": 2, "row_nhead": 2, "icl_nhead": 2}
        weights = {
            name: value + 0.1 * torch.randn(value.shape) for name, value in TabICL(**config).state_dict().items()
        }
        torch.save({"config": config, "state_dict": weights}, folder / f"tabicl-{kind}-v2-20260212.ckpt")
    return folder


def test_tabicl_predicts_as_its_library_does_and_keeps_no_weights(tiny_weights):
    from tabicl import TabICLClassifier

    values = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
    y, model = (values[:100, 0] > 0).astype(np.int8), models.TabICL(weights=str(tiny_weights), n_estimators=2)
    state = model.fit(Matrix.of(values[:100]), Labels(BINARY, y), Context(3))
    checkpoint = next(tiny_weights.glob("*classifier*"))
    reference = TabICLClassifier(2, model_path=checkpoint, random_state=3, device="cpu").fit(values[:100], y)
    predicted = model.load(state, BINARY, 1)(Matrix.of(values[100:]))[:, 0]
    assert np.ptp(predicted) > 1e-3 and predicted == pytest.approx(
        reference.predict_proba(values[100:])[:, 1], abs=1e-4
    )
    assert len(pickle.dumps(state)) < checkpoint.stat().st_size / 50


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_tabicl_is_vetted_and_predicts_from_a_folder(task, tiny_weights, new_workspace):
    workspace = new_workspace(make_table(300, task=task), id="id", folds=2)
    model = models.TabICL(weights=str(tiny_weights), n_estimators=1, most_rows=100)
    name, new = workspace.vet(Candidate(model), dry_run=True).candidate, make_table(20, 1)
    together, alone = (workspace.predict(rows, candidate=name).iloc[0, 1:] for rows in (new, new[:1]))
    assert together.to_numpy(float) == pytest.approx(alone.to_numpy(float), rel=1e-3)


def test_weights_that_are_not_at_hand_are_not_fetched_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for part in (models.TabICL(), encoders.SentenceEmbeddings()):
        with pytest.raises(NotApplicable, match="download=True"):
            part.check(BINARY)
        with pytest.raises(UserError, match="has no"):
            part.replace(weights=str(tmp_path)).check(BINARY)
        with pytest.raises(UserError, match="neither a folder nor a repository"):
            part.replace(weights=str(tmp_path / "absent")).check(BINARY)


def test_sentence_embeddings_are_the_librarys():
    from sentence_transformers import SentenceTransformer

    texts, part = ["far too small", "a lovely dress", None, "far too small"], encoders.SentenceEmbeddings(download=True)
    frame, chosen = typed(pd.DataFrame({"t": texts}), {"t": "text"}), [part.replace(axes=None)]
    states, matrix = fit_encoders(chosen, frame, Labels(BINARY, np.arange(4) % 2), Context(), 1)
    reference = SentenceTransformer(part.weights).encode([text or "" for text in texts])
    assert matrix.table() == pytest.approx(reference - reference.mean(axis=0), abs=1e-5)
    assert encode(chosen, states, frame[1:2]).table() == pytest.approx(matrix.table()[1:2], abs=1e-5)


def test_sentence_embeddings_know_words_that_training_never_had(new_workspace):
    workspace = new_workspace(reviews(500), folds=2)
    workspace.vet(Candidate(models.Logistic(C=0.1), [encoders.SentenceEmbeddings(download=True)], keep=["review"]))
    new = pd.DataFrame({"review": ["superb and gorgeous", "excellent garment", "horrible and nasty", "worst garment"]})
    assert gini([1, 1, 0, 0], workspace.predict(new)["y"]) == 1
