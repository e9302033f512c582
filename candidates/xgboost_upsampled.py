"""XGBoost with the rarer classes' rows repeated up to half of the largest."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models, resamplers

candidate = Candidate(
    model=models.XGBoost(),
    encoders=[encoders.Target()],
    resampler=resamplers.Upsample(ratio=0.5),
    space={
        "model__max_depth": IntDistribution(2, 9),
        "model__min_child_weight": FloatDistribution(0.5, 100, log=True),
        "model__colsample_bytree": FloatDistribution(0.2, 1.0),
        "model__reg_lambda": FloatDistribution(0.1, 100, log=True),
        "resampler__ratio": FloatDistribution(0.1, 1.0),
    },
)
