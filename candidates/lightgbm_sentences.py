"""LightGBM with sentence embeddings of the text columns. It needs the torch extra, and download=True once."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(),
    encoders=[encoders.SentenceEmbeddings(download=False), encoders.TextScores()],
    space={
        "model__num_leaves": IntDistribution(4, 128, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
        "encoders__0__axes": IntDistribution(8, 128, log=True),
    },
)
