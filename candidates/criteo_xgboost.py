"""The Criteo solution's XGBoost: library defaults, 1,000 trees; add gpu=True as it did."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.XGBoost(library_defaults=True, n_estimators=1000, max_bin=1024),
    encoders=[encoders.Ordinal(), encoders.Count()],
    space={
        "model__max_depth": IntDistribution(3, 9),
        "model__learning_rate": FloatDistribution(0.01, 0.3, log=True),
    },
)
