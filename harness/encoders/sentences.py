"""Text as a pretrained model's sentence embeddings. It needs the `torch` extra."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.errors import UserError
from harness.core.files import hash_of
from harness.core.target import Labels
from harness.encoders.base import Encoder
from harness.parts.matrix import Feature, Matrix
from harness.parts.part import Context, State
from harness.parts.torch import Pretrained
from harness.tables.cells import TEXT

REMEMBERED_TEXTS = 200_000


class SentenceEmbeddings(Pretrained, Encoder):
    """Replaces text by the main axes of a pretrained model's embeddings, which know that "tiny" is like "small".

    Any model of the sentence-transformers library will do. The default is for English; for other languages take
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2". Whatever predicts with it needs the weights too. It
    takes the text columns by default.

    Args:
        axes: How many principal axes to keep for each column. None keeps the embedding as it is.
    """

    DEFAULT_KIND = TEXT
    WEIGHTS_FILE = "config.json"
    libraries = ("torch", "sentence-transformers")

    weights: str = "sentence-transformers/all-MiniLM-L6-v2"
    axes: int | None = 32

    def _embedder(self, device: str) -> "_Embedder":
        self._require_weights(self.WEIGHTS_FILE)
        is_at_hand = self._at_hand(self.WEIGHTS_FILE) is not None
        return _embedder(str(Path(self.weights).expanduser()), device, is_at_hand)

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        embedder, state, pieces = self._embedder(self._device(context.threads)), {}, []
        for name, column in frame.items():
            # A category's levels are those of the whole table, so one fit embeds them for every fold and candidate.
            texts = _texts(column)[1]
            if len(texts) <= REMEMBERED_TEXTS:
                key = hash_of(self.weights, self.gpu, texts)
                embedder.remember(texts, Context(store=context.store).once(key, lambda: embedder.of(texts)))  # noqa: B023
            vectors = embedder.of_rows(column)
            state[name] = self._main_axes(vectors)
            named = Feature(f"sentence({name})", (name,))
            pieces.append(Matrix.of((vectors - state[name]["centre"]) @ state[name]["axes"]).named(named))
        return state, Matrix.join(len(frame), pieces)

    def _main_axes(self, vectors: np.ndarray) -> State:
        sample = vectors[:: len(vectors) // 20_000 + 1].astype(np.float64)
        centre, axes = sample.mean(axis=0), np.eye(vectors.shape[1])
        if self.axes:
            axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, ::-1][:, : self.axes]
        return {"centre": centre.astype(np.float32), "axes": axes.astype(np.float32)}

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        import torch

        embedder = self._embedder("cuda" if self.gpu and torch.cuda.is_available() else "cpu")
        placed = [(embedder.of_rows(frame[name]) - state[name]["centre"]) @ state[name]["axes"] for name in frame]
        return Matrix.of(np.hstack(placed))


def _texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the column's texts, and those. The last is the empty text, for missing ones."""
    levels = column.astype("category").array
    return levels.codes, [*map(str, levels.categories), ""]


class _Embedder:
    """A loaded model, with the texts that it has met: five folds ask for the same ones."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._known: dict[str, np.ndarray] = {}

    def remember(self, texts: list[str], vectors: np.ndarray) -> None:
        if len(self._known) > 2 * REMEMBERED_TEXTS:
            self._known = {}
        self._known.update(zip(texts, vectors))

    def of(self, texts: list[str]) -> np.ndarray:
        known = self._known
        new = [text for text in dict.fromkeys(texts) if text not in known]
        made = dict(zip(new, self._model.encode(new, show_progress_bar=False))) if new else {}
        self.remember(new, np.array(list(made.values())))
        return np.array([made[text] if text in made else known[text] for text in texts], np.float32)

    def of_rows(self, column: pd.Series) -> np.ndarray:
        places, texts = _texts(column)
        used, of_row = np.unique(places, return_inverse=True)
        limits.check_memory("Embedding text", len(column), self.of([""]).shape[1])
        return self.of([texts[place] for place in used])[of_row]


@lru_cache(maxsize=2)
def _embedder(weights: str, device: str, is_at_hand: bool) -> _Embedder:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        return _Embedder(SentenceTransformer(weights, device=device, local_files_only=is_at_hand))
    except OSError as error:
        raise UserError(f"The weights {weights} can't be loaded: {error}") from error
