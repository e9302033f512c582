"""The Criteo solution's LightGBM: library defaults, 1,000 trees, ordinal codes and counts."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(library_defaults=True, n_estimators=1000),
    encoders=[encoders.Ordinal(), encoders.Count()],
    space={
        "model__num_leaves": IntDistribution(8, 128, log=True),
        "model__learning_rate": FloatDistribution(0.01, 0.1, log=True),
    },
)
