"""LightGBM on the category vectors that an embedding network has learnt."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(feature_fraction=0.3),
    encoders=[encoders.Embeddings()],
    space={
        "model__num_leaves": IntDistribution(4, 128, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
        "model__lambda_l2": FloatDistribution(0.1, 100, log=True),
    },
)
