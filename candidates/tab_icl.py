"""TabICL, a pretrained transformer for small tables. It needs the torch extra, and download=True once."""

from optuna.distributions import IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.TabICL(download=False),
    space={
        "model__n_estimators": IntDistribution(2, 16, log=True),
    },
)
