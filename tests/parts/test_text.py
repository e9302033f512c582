"""Text as a kind of column, and the encoders that read it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from harness import Candidate, UserError, Workspace, encoders, models
from harness.core.target import Labels, Task
from harness.encoders.pipeline import encode, fit_encoders
from harness.parts.part import Context
from harness.session import Session
from harness.tables.schema import feature_kind
from harness.workflows.choice import Request, predictor_for
from tests.support import gini, reviews, run, typed

TABLE = reviews()


def encoded(encoder, texts, y=None, new=None):
    frame = typed(pd.DataFrame({"t": texts}), {"t": "text"})
    target = Labels(Task("squared"), np.zeros(len(texts)) if y is None else np.asarray(y, float))
    states, matrix = fit_encoders([encoder], frame, target, Context(), 1)
    later = encode([encoder], states, typed(pd.DataFrame({"t": new or texts}), {"t": "text"}))
    return pd.DataFrame(later.table(dense=True), columns=matrix.names)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (TABLE["review"], "text"),
        (TABLE["review"].astype("category"), "text"),
        (TABLE["review"].where(np.arange(len(TABLE)) % 10 == 0), "text"),
        (
            ["".join(np.random.default_rng(row).choice(list("这件衣服很好看不太合身"), 12)) for row in range(300)],
            "text",
        ),
        (["Neither agree nor disagree", "I do not agree at all"] * 200, "category"),
        ([f"Ann{row} Lee" for row in range(300)], "category"),
        ([f"ab-{row}-cd-ef-gh" for row in range(300)], "category"),
        ([f"{day} of {month} 2020 1 2" for day in range(28) for month in range(12)], "category"),
        (pd.date_range("2020-01-01", periods=300).strftime("%d %B %Y"), "date"),
    ],
)
def test_sentences_are_text_and_labels_names_and_codes_are_not(cells, kind):
    assert feature_kind(pd.Series(cells)) == kind


def test_init_says_what_is_text_and_options_overrule_it(tmp_path):
    TABLE.to_csv(tmp_path / "train.csv", index=False)
    assert "Texts      review\n" in run(tmp_path, "init", "train.csv", "--target", "y").stdout
    said = run(tmp_path, "init", "--categorical", "review", "--text", "ci*").stdout
    assert "Texts      city\n" in said and "Categories review (" in said
    with pytest.raises(UserError, match="Did you mean 'review'"):
        Workspace.init(path=tmp_path, text="reviw")


def test_weights_of_words_pairs_and_runs_are_scikit_learns():
    texts = TABLE["review"].dropna().str.lower().str.replace(r"[^\w ]", "", regex=True).tolist()
    ours = encoded(encoders.Words(min_count=1), texts)
    for options, name in (
        ({"token_pattern": r"\w+"}, "{}"),
        ({"token_pattern": r"\w+", "ngram_range": (2, 2)}, "{}"),
        ({"analyzer": "char_wb", "ngram_range": (4, 4)}, "…{}…"),
    ):
        reference = TfidfVectorizer(sublinear_tf=True, **options).fit(texts)
        columns = [f"t has {name.format(term)!r}" for term in reference.get_feature_names_out()]
        assert np.allclose(ours[columns], reference.transform(texts).toarray(), atol=1e-6)


def test_words_ignore_case_and_punctuation_and_keep_feeling_and_other_scripts():
    made = encoded(encoders.Words(pairs=False, characters=0, min_count=1), ["Très,BIEN!", "好看 😀", None, " ... "])
    present = [sorted(name[7:-1] for name in made.columns[row > 0]) for row in made.to_numpy()]
    assert present == [["!", "bien", "très"], ["好", "看", "😀"], [], []]


def test_runs_of_characters_see_through_a_misspelling():
    made = encoded(encoders.Words(min_count=1), ["wonderful dress", "terrible fit"], new=["wonderfull", "zzz"])
    assert made["t has '…wond…'"].tolist()[0] > 0 and not made.iloc[1].any()


@pytest.mark.parametrize("encoder", [encoders.Words(), encoders.TextScores()], ids=["Words", "TextScores"])
@pytest.mark.parametrize("texts", [[None] * 20, ["..."] * 20, [f"w{row}" for row in range(20)]])
def test_a_column_with_no_common_word_is_no_error(encoder, texts):
    assert np.isfinite(encoded(encoder, texts, np.arange(20), ["new words", None]).to_numpy()).all()


def test_scores_are_those_of_scikit_learns_ridge():
    texts, y = TABLE["review"].tolist(), TABLE["y"]
    words = encoded(encoders.Words(characters=0), texts)
    reference = Ridge(encoders.TextScores.penalty).fit(words, y / y.std(ddof=0))
    scores = encoded(encoders.TextScores(), texts, y)["score(t)"]
    assert scores.to_numpy() == pytest.approx(reference.predict(words) - reference.intercept_, abs=0.02)


@pytest.fixture(scope="module")
def workspace(new_workspace):
    return new_workspace(TABLE, folds=3)


@pytest.mark.parametrize(
    "candidate",
    [
        "logistic_text",
        "lightgbm_text",
        Candidate(models.Logistic(C=1.0), [TfidfVectorizer()], name="users"),
        Candidate(models.Logistic(C=1.0), [encoders.Words()], features=lambda t: t.assign(b=t["a"] * 2), name="own"),
    ],
    ids=["logistic", "lightgbm", "vectorizer", "function"],
)
def test_text_is_learnt_and_new_texts_are_predicted_without_a_warning(candidate, workspace):
    name, new = workspace.vet(candidate, dry_run=True, trust=True).candidate, reviews(400, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        predicted = workspace.predict(new.drop(columns="y"), candidate=name)["y"]
    assert gini(new["y"], predicted) > 0.7


def test_a_member_keeps_no_training_text(workspace):
    name = workspace.vet("lightgbm_text", dry_run=True).candidate
    stored = pickle.dumps(predictor_for(Session(workspace.root), Request(candidate=name)).stored())
    assert not [text for text in TABLE["review"].dropna() if text.encode() in stored]
