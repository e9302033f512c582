"""A field-aware factorization machine, trained as a downsampling sandwich."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models, resamplers

candidate = Candidate(
    model=models.FFM(),
    resampler=resamplers.Sandwich(),
    space={
        "model__k": [4, 8],
        "model__learning_rate": FloatDistribution(0.01, 0.2, log=True),
        "model__l2": FloatDistribution(1e-06, 0.001, log=True),
        "model__epochs": IntDistribution(2, 20, log=True),
    },
)
