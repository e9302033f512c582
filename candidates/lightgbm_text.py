"""LightGBM with a linear model's scores of the text columns, beside the other columns."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(),
    encoders=[encoders.TextScores()],
    space={
        "model__num_leaves": IntDistribution(4, 128, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
        "encoders__0__penalty": FloatDistribution(0.3, 30, log=True),
    },
)
