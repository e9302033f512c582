"""LightGBM with the labels of the nearest training rows."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(),
    encoders=[encoders.Neighbours()],
    space={
        "model__num_leaves": IntDistribution(4, 128, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
    },
)
