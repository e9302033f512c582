"""Logistic regression on splines of the numbers and target encodings of the categories."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.Logistic(),
    encoders=[encoders.Splines(), encoders.Target()],
    space={
        "model__C": FloatDistribution(0.001, 10, log=True),
        "encoders__0__knots": IntDistribution(3, 12),
    },
)
