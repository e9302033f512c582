"""Models. Each imports its library only when it is fitted or asked to predict."""

from harness.models.base import Model
from harness.models.catboost import CatBoost
from harness.models.ffm import FFM
from harness.models.forests import ExtraTrees, RandomForest
from harness.models.kernel import Kernel
from harness.models.lightgbm import LightGBM
from harness.models.linear import Linear, Logistic
from harness.models.networks import AutoencoderNetwork, EmbeddingNetwork
from harness.models.rgf import RGF
from harness.models.sklearn import Sklearn
from harness.models.torch import RealMLP, TabICL, TabM
from harness.models.xgboost import XGBoost

__all__ = [
    "FFM",
    "RGF",
    "AutoencoderNetwork",
    "CatBoost",
    "EmbeddingNetwork",
    "ExtraTrees",
    "Kernel",
    "LightGBM",
    "Linear",
    "Logistic",
    "Model",
    "RandomForest",
    "RealMLP",
    "Sklearn",
    "TabICL",
    "TabM",
    "XGBoost",
]
