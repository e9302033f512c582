"""A network that learns a small vector for each level of each category."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.EmbeddingNetwork(),
    encoders=[encoders.RankGauss()],
    space={
        "model__hidden": [(64,), (128,), (256, 64)],
        "model__dropout": FloatDistribution(0.0, 0.5),
        "model__embedding_l2": FloatDistribution(1e-05, 0.01, log=True),
        "model__epochs": IntDistribution(3, 30, log=True),
    },
)
