"""Ridge regression or a GLM on one-hot categories and splines, for amounts."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.Linear(),
    encoders=[encoders.OneHot(), encoders.Splines()],
    space={
        "model__C": FloatDistribution(0.001, 10, log=True),
        "encoders__1__knots": IntDistribution(3, 12),
    },
)
