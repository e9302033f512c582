"""A shallow LightGBM on two candidates' predictions beside the columns: it learns where to trust which."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.LightGBM(num_leaves=8, feature_fraction=0.8),
    inputs=["lightgbm_base", "extra_trees"],
    space={
        "model__num_leaves": IntDistribution(4, 32, log=True),
        "model__min_data_in_leaf": IntDistribution(10, 500, log=True),
        "model__feature_fraction": FloatDistribution(0.4, 1.0),
        "keep": [None, []],
    },
)
