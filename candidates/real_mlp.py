"""RealMLP, a network with tuned defaults. It needs the torch extra, and takes minutes."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.RealMLP(n_epochs=64),
    space={
        "model__lr": FloatDistribution(0.02, 0.3, log=True),
        "model__p_drop": FloatDistribution(0.0, 0.3),
        "model__n_epochs": IntDistribution(16, 256, log=True),
    },
)
