"""Small, extra-randomized trees on a broad set of random sums, differences, products and ratios."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.LightGBM(extra_trees=True, num_leaves=8, feature_fraction=0.15, learning_rate=0.1, max_bin=63),
    encoders=[encoders.RandomFormulas()],
    space={
        "model__num_leaves": IntDistribution(4, 32, log=True),
        "model__feature_fraction": FloatDistribution(0.05, 0.5, log=True),
        "encoders__0__count": IntDistribution(50, 600, log=True),
    },
)
