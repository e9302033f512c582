"""The Criteo solution's ensemble: the mean of its three boosters, less 0.05 of its logistic regression."""

from harness import Blend

candidate = Blend(
    {"criteo_xgboost": 1 / 3, "criteo_lightgbm": 1 / 3, "criteo_catboost": 1 / 3, "criteo_logistic": -0.05}
)
