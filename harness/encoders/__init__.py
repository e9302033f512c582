"""Encoders. Each takes `columns` (names or globs) or a `kind`; columns that none takes go in as they are."""

from harness.encoders.base import Encoder
from harness.encoders.categories import Count, Hashing, Native, OneHot, Ordinal
from harness.encoders.crosses import Crosses
from harness.encoders.learned import Autoencoder, Embeddings
from harness.encoders.numbers import Bins, RankGauss, Splines
from harness.encoders.sklearn import Transformer
from harness.encoders.target import Target

__all__ = [
    "Autoencoder",
    "Bins",
    "Count",
    "Crosses",
    "Embeddings",
    "Encoder",
    "Hashing",
    "Native",
    "OneHot",
    "Ordinal",
    "RankGauss",
    "Splines",
    "Target",
    "Transformer",
]
