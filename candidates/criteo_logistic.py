"""The Criteo solution's logistic regression on every column hashed into 2^15 buckets."""

from optuna.distributions import FloatDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.Logistic(C="norm", max_iter=1000),
    encoders=[encoders.Hashing(kind="all", buckets=2**15)],
    space={
        "model__C": FloatDistribution(0.001, 10, log=True),
    },
)
