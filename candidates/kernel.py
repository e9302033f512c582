"""Kernel ridge regression, with distances that it learns for itself."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.Kernel(),
    space={
        "model__smoothing": FloatDistribution(0.2, 5, log=True),
        "model__region_rows": IntDistribution(1000, 6000, log=True),
    },
)
