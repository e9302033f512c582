"""Logistic regression on the words and characters of the text columns, beside the other columns."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.Logistic(),
    encoders=[encoders.Words(), encoders.OneHot(), encoders.Splines()],
    space={
        "model__C": FloatDistribution(0.01, 30, log=True),
        "encoders__0__characters": IntDistribution(3, 5),
    },
)
