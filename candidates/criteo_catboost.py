"""The Criteo solution's CatBoost: library defaults, 2,000 trees, every column a category."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.CatBoost(library_defaults=True, n_estimators=2000),
    encoders=[encoders.Native(numbers_as_categories=True)],
    space={
        "model__depth": IntDistribution(4, 8),
        "model__l2_leaf_reg": FloatDistribution(1, 30, log=True),
    },
)
