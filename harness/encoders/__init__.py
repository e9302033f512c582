"""Encoders. Each takes `columns` (names or globs) or a `kind`; columns that none takes go in as they are."""

from harness.encoders.base import Encoder
from harness.encoders.categories import Count, Hashing, Native, OneHot, Ordinal
from harness.encoders.crosses import Crosses
from harness.encoders.discovery import Discover, RandomFormulas
from harness.encoders.learned import Autoencoder, Embeddings
from harness.encoders.neighbours import Neighbours
from harness.encoders.numbers import Bins, RankGauss, Splines
from harness.encoders.sentences import SentenceEmbeddings
from harness.encoders.sklearn import Transformer
from harness.encoders.target import Target
from harness.encoders.text import TextScores, Words

__all__ = [
    "Autoencoder",
    "Bins",
    "Count",
    "Crosses",
    "Discover",
    "Embeddings",
    "Encoder",
    "Hashing",
    "Native",
    "Neighbours",
    "OneHot",
    "Ordinal",
    "RandomFormulas",
    "RankGauss",
    "SentenceEmbeddings",
    "Splines",
    "Target",
    "TextScores",
    "Transformer",
    "Words",
]
