"""Free text: as weighted counts of words and characters, or as the few scores that a linear model gives it."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.core.errors import UserError
from harness.core.folds import split_rows
from harness.core.target import Labels
from harness.encoders.base import ColumnEncoder, Encoder, is_number, shared
from harness.parts.matrix import Feature, Matrix
from harness.parts.part import Context, State
from harness.parts.space import responses
from harness.tables.cells import TEXT

# These count as words by themselves: marks that carry feeling, and the characters of scripts without spaces.
_ALONE = r"([!?\p{So}\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
_BETWEEN_WORDS = r"[^\pL\pN\pM!?\p{So} ]+"
MOST_FITTED_ROWS = 100_000


class _Tokens:
    """A column's words in order: each one's row, and its place among the distinct `words`."""

    def __init__(self, column: pd.Series) -> None:
        texts = pa.array(column.astype("str").fillna(""), pa.large_string())
        texts = pc.utf8_lower(texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts)
        pieces = pc.utf8_split_whitespace(texts)
        # Punctuation is dealt with once for each distinct piece, which is far quicker than in every text.
        distinct = pieces.flatten().dictionary_encode()
        spaced = pc.replace_substring_regex(distinct.dictionary, _BETWEEN_WORDS, " ")
        split = pc.utf8_split_whitespace(pc.replace_substring_regex(spaced, _ALONE, r" \1 "))
        encoded = split.flatten().dictionary_encode()
        of_piece = pa.LargeListArray.from_arrays(split.offsets, encoded.indices).take(distinct.indices)
        places = of_piece.flatten().to_numpy()
        rows = pc.list_parent_indices(pieces).to_numpy()[pc.list_parent_indices(of_piece).to_numpy()]
        is_word = pc.binary_length(encoded.dictionary).to_numpy()[places] > 0
        self.words, self.places, self.rows = encoded.dictionary, places[is_word], rows[is_word]
        self.count = len(column)

    def codes(self, vocabulary: pa.Array) -> np.ndarray:
        """Each word's place in the vocabulary, or -1."""
        return _places(self.words, vocabulary)[self.places]

    def pairs(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of known words that follow each other, and one number for each such pair."""
        is_pair = (self.rows[1:] == self.rows[:-1]) & (codes[1:] >= 0) & (codes[:-1] >= 0)
        return self.rows[1:][is_pair], (codes[:-1][is_pair].astype(np.int64) << 32) + codes[1:][is_pair]

    def counts(self, rows: np.ndarray, codes: np.ndarray, width: int) -> Any:
        """How often each code is in each row, as a sparse matrix."""
        from scipy import sparse

        known = codes >= 0
        return sparse.csr_matrix((np.ones(known.sum(), np.float32), (rows[known], codes[known])), (self.count, width))


def _places(values: Any, known: Any) -> np.ndarray:
    return pc.index_in(values, value_set=pa.array(known)).fill_null(-1).to_numpy()


def _runs(words: pa.Array, length: int) -> tuple[np.ndarray, pa.Array]:
    """Every run of so many characters in the words, with a space at each end of a word; and the word of each."""
    space, nothing = (pa.scalar(text, words.type) for text in (" ", ""))
    padded = pc.binary_join_element_wise(space, words, space, nothing)
    lengths, owners, runs = pc.utf8_length(padded).to_numpy(), [], []
    for start in range(20):
        owners.append(np.flatnonzero(lengths >= start + length))
        runs.append(pc.utf8_slice_codeunits(padded.take(owners[-1]), start, start + length))
    return np.concatenate(owners), pa.concat_arrays(runs)


class Words(ColumnEncoder):
    """Sparse TF-IDF weights of words, of pairs of words, and of runs of characters. It suits a linear model.

    Letter case and punctuation don't count, except for ! and ? and emoji. In Chinese, Japanese and Thai, each character
    is a word. It takes the text columns by default.

    Args:
        pairs: Whether to count pairs of words that follow each other.
        characters: The length of the runs of characters within words, which see through endings and misspellings. With
            0 there are none.
        min_count: Terms that the training rows have fewer times are left out.
        max_terms: The most words in one column, and the most pairs and runs. The commonest are kept.
    """

    DEFAULT_KIND = TEXT
    libraries = ("scipy",)

    pairs: bool = True
    characters: int = 4
    min_count: int = 2
    max_terms: int = 50_000

    def _tokens(self, column: pd.Series) -> _Tokens:
        if is_number(column):
            raise UserError(f'{self.label} takes text, but {column.name!r} is a number. Add kind="text".')
        return _Tokens(column)

    def _counts(self, tokens: _Tokens, terms: State) -> dict[str, Any]:
        """A sparse matrix for each sort of term."""
        from scipy import sparse

        codes = tokens.codes(terms["words"])
        counts = {"words": tokens.counts(tokens.rows, codes, len(terms["words"]))}
        if "pairs" in terms:
            rows, pairs = tokens.pairs(codes)
            counts["pairs"] = tokens.counts(rows, _places(pairs, terms["pairs"]), len(terms["pairs"]))
        if "runs" in terms:
            owners, runs = _runs(tokens.words, self.characters)
            places, shape = _places(runs, terms["runs"]), (len(tokens.words), len(terms["runs"]))
            known = places >= 0
            of_word = sparse.csr_matrix((np.ones(known.sum(), np.float32), (owners[known], places[known])), shape)
            counts["runs"] = tokens.counts(tokens.rows, tokens.places, len(tokens.words)) @ of_word
        return counts

    def _commonest(self, values: Any, times: np.ndarray | None = None) -> pa.Array:
        """The distinct values that are common enough, the commonest first. Each counts once, or so many `times`."""
        encoded = pa.array(values).dictionary_encode()
        totals = np.bincount(encoded.indices.to_numpy(), times, len(encoded.dictionary))
        kept = np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals >= self.min_count), self.max_terms)]
        return encoded.dictionary.take(kept)

    def fit_and_encode(self, column: pd.Series) -> tuple[Any, Matrix]:
        tokens = self._tokens(column)
        times = np.bincount(tokens.places, minlength=len(tokens.words))
        terms = {"words": self._commonest(tokens.words, times)}
        if self.pairs:
            terms["pairs"] = self._commonest(tokens.pairs(tokens.codes(terms["words"]))[1])
        if self.characters:
            owners, runs = _runs(tokens.words, self.characters)
            terms["runs"] = self._commonest(runs, times[owners])
        counts, rarity = self._counts(tokens, terms), {}
        for sort, block in counts.items():
            rows_with_it = np.bincount(block.indices, minlength=block.shape[1])
            rarity[sort] = (1 + np.log((1 + len(column)) / (1 + rows_with_it))).astype(np.float32)
        return {"terms": terms, "rarity": rarity}, _weighted(counts, rarity, len(column))

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        return _weighted(self._counts(self._tokens(column), fitted["terms"]), fitted["rarity"], len(column))

    def features(self, fitted: Any, name: str, width: int) -> list[Feature]:
        terms = fitted["terms"]
        words = terms["words"].to_pylist()
        pairs = terms["pairs"].to_pylist() if "pairs" in terms else []
        runs = terms["runs"].to_pylist() if "runs" in terms else []
        texts = [*words, *(f"{words[pair >> 32]} {words[pair & 0xFFFFFFFF]}" for pair in pairs)]
        texts += [f"…{run}…" for run in runs]
        return [Feature(f"{name} has {text!r}", (name,)) for text in texts]


def _weighted(counts: dict[str, Any], rarity: dict[str, np.ndarray], rows: int) -> Matrix:
    """Counts damped by their logarithm, times their term's rarity. Each row has length 1 in each block."""
    for sort, block in counts.items():
        block.data = (1 + np.log(block.data)) * rarity[sort][block.indices]
        row_of = np.repeat(np.arange(rows), np.diff(block.indptr))
        block.data /= np.sqrt(np.bincount(row_of, np.square(block.data))).astype(np.float32)[row_of]
    return Matrix(rows, sparse=[block for block in counts.values() if block.shape[1]])


class TextScores(Encoder):
    """Replaces text by a few numbers, for boosters and networks: what a linear model on its words predicts, and its
    length.

    The model is a ridge regression on the weights that `Words` gives, over all of its columns together. With several
    columns, each one's share of the score is given too. A training row is scored from the other inner folds (with time,
    the earlier ones). A multiclass task gets a score for each class. It takes the text columns by default.

    Args:
        words: The encoder of the words. By default it counts words and pairs.
        penalty: The ridge regression's.
        folds: How many inner folds.
    """

    DEFAULT_KIND = TEXT
    libraries = Words.libraries

    words: Words = Words(characters=0)
    penalty: float = 4.0
    folds: int = 5

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        state, shares = shared(self, frame, target, context, lambda: self._fit(frame, target, context.seed))
        outputs = [f", {label}" for label in target.task.classes] if target.task.outputs > 1 else [""]
        scored = [tuple(frame), *((name,) for name in frame if frame.shape[1] > 1)]
        features = [Feature(f"score({', '.join(names)}{output})", names) for names in scored for output in outputs]
        features += [Feature(f"length({name})", (name,)) for name in frame]
        return state, _with_lengths(shares, frame).named(features)

    def _fit(self, frame: pd.DataFrame, target: Labels, seed: int) -> tuple[State, np.ndarray]:
        """The state, and the training rows' scores as columns × rows × outputs."""
        fitted, matrices = zip(*(self.words.fit_and_encode(frame[name]) for name in frame))
        labels = responses(target)
        weight = np.ones(len(target)) if target.weight is None else target.weight
        is_fitted = np.random.default_rng(seed).permutation(len(frame)) < MOST_FITTED_ROWS
        splits = [(rows, held) for rows, held in split_rows(target, self.folds, seed).split() if len(rows)]
        weights = np.zeros((len(splits) + 1, len(frame)))  # the last fit, on all rows, scores new ones
        for own, rows in zip(weights, [*(rows for rows, _ in splits), np.arange(len(frame))]):
            own[rows] = (weight * is_fitted)[rows]
        *inner, last = _ridges(Matrix.join(len(frame), matrices), labels, weights, self.penalty)
        shares = np.full((len(matrices), *labels.shape), np.nan, np.float32)
        for coefficients, (_, held) in zip(inner, splits):
            shares[:, held] = _shares([matrix.take(held) for matrix in matrices], coefficients)
        return {"words": dict(zip(frame, fitted)), "coefficients": last}, shares

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        matrices = [self.words.encode_column(state["words"][name], frame[name]) for name in frame]
        return _with_lengths(_shares(matrices, state["coefficients"]), frame)


def _ridges(matrix: Matrix, labels: np.ndarray, weights: np.ndarray, penalty: float) -> list[np.ndarray]:
    """For each row of `weights`, the terms × outputs of a ridge regression on the labels less their mean."""
    from scipy.sparse.linalg import LinearOperator, cg

    if not matrix.width:
        return [np.zeros((0, labels.shape[1]), np.float32) for _ in weights]
    table = matrix.table()
    # All fits and outputs are solved as one system, since a pass over the table costs little more for many than one.
    weight = np.repeat(weights.T, labels.shape[1], axis=1).astype(np.float32)
    shape = (matrix.width, weight.shape[1])

    def pulled(values: np.ndarray) -> np.ndarray:
        centred = values - (values * weight).sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-9)
        return np.ravel(table.T @ (centred * weight))

    def times(flat: np.ndarray) -> np.ndarray:
        return pulled(table @ flat.reshape(shape)) + np.float32(penalty) * flat

    unit = float(labels.std()) or 1.0
    wanted = pulled(np.tile((labels - labels.mean(axis=0)) / unit, len(weights)).astype(np.float32))
    solved = cg(LinearOperator((wanted.size, wanted.size), times, dtype=np.float32), wanted, rtol=0.003, maxiter=40)[0]
    return [np.ascontiguousarray(one) for one in np.hsplit(solved.reshape(shape), len(weights))]


def _shares(matrices: Any, coefficients: np.ndarray) -> np.ndarray:
    """Each column's part of the scores, as columns × rows × outputs."""
    shares, place = np.zeros((len(matrices), matrices[0].rows, coefficients.shape[1]), np.float32), 0
    for share, matrix in zip(shares, matrices):
        for block in matrix.sparse:
            share += block @ coefficients[place : place + block.shape[1]]
            place += block.shape[1]
    return shares


def _with_lengths(shares: np.ndarray, frame: pd.DataFrame) -> Matrix:
    scores = [shares.sum(axis=0), *(shares if len(shares) > 1 else ())]
    lengths = [frame[name].astype("str").str.len().fillna(0).to_numpy(np.float32) for name in frame]
    return Matrix.of(np.column_stack([*scores, *lengths]))
