"""LightGBM with the rarer classes weighted up to half of the largest."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models, resamplers

candidate = Candidate(
    model=models.LightGBM(),
    encoders=[encoders.Ordinal(), encoders.Count()],
    resampler=resamplers.ClassWeights(ratio=0.5),
    space={
        "model__num_leaves": IntDistribution(4, 128, log=True),
        "model__min_data_in_leaf": IntDistribution(5, 300, log=True),
        "model__feature_fraction": FloatDistribution(0.2, 1.0),
        "model__lambda_l2": FloatDistribution(0.1, 100, log=True),
        "resampler__ratio": FloatDistribution(0.1, 1.0),
    },
)
