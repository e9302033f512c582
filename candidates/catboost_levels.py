"""CatBoost with each number twice: as it is, and as a category with a level for each value."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.CatBoost(max_ctr_complexity=1),
    encoders=[encoders.Native(kind="number"), encoders.Native(kind="number", numbers_as_categories=True)],
    space={
        "model__depth": IntDistribution(3, 8),
        "model__l2_leaf_reg": FloatDistribution(1, 100, log=True),
    },
)
