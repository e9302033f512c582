"""LightGBM boosted from the linear model: the trees learn only what that leaves."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.LightGBM(),
    offset="linear_base",
    space={
        "model__num_leaves": IntDistribution(4, 64, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
    },
)
