"""CatBoost, with its own statistics for categories."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.CatBoost(),
    space={
        "model__depth": IntDistribution(3, 8),
        "model__l2_leaf_reg": FloatDistribution(1, 100, log=True),
        "model__random_strength": FloatDistribution(0.1, 10, log=True),
    },
)
