"""A random forest on target encodings and counts."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.RandomForest(),
    encoders=[encoders.Target(), encoders.Count()],
    space={
        "model__min_samples_leaf": IntDistribution(1, 200, log=True),
        "model__max_features": FloatDistribution(0.1, 0.7),
    },
)
