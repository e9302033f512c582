"""Regularized greedy forest, trained as a downsampling sandwich."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models, resamplers

candidate = Candidate(
    model=models.RGF(l2=0.1),
    encoders=[encoders.Target()],
    resampler=resamplers.Sandwich(),
    space={
        "model__max_leaf": IntDistribution(50, 2000, log=True),
        "model__l2": FloatDistribution(0.001, 1, log=True),
        "model__min_samples_leaf": IntDistribution(5, 200, log=True),
    },
)
