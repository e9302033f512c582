"""Regularized greedy forest on target-encoded categories."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.RGF(),
    encoders=[encoders.Target()],
    space={
        "model__max_leaf": IntDistribution(50, 2000, log=True),
        "model__l2": FloatDistribution(0.001, 1, log=True),
        "model__min_samples_leaf": IntDistribution(5, 200, log=True),
    },
)
