"""Logistic regression on one-hot categories and rank-gauss numbers."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.Logistic(),
    encoders=[encoders.OneHot(), encoders.RankGauss()],
    space={
        "model__C": FloatDistribution(0.001, 10, log=True),
        "encoders__0__min_count": IntDistribution(1, 50, log=True),
    },
)
