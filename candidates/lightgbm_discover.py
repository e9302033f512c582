"""LightGBM with the derived features that explain what a quick booster leaves. The verdict names them."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(),
    encoders=[encoders.Discover()],
    space={
        "model__num_leaves": IntDistribution(4, 128, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
        "encoders__0__max_features": IntDistribution(5, 100, log=True),
    },
)
