"""A network on the hidden activations of a denoising autoencoder."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, encoders, models

candidate = Candidate(
    model=models.AutoencoderNetwork(),
    encoders=[encoders.RankGauss()],
    space={
        "model__swap": FloatDistribution(0.07, 0.2),
        "model__units": [64, 128, 256],
        "model__dropout": FloatDistribution(0.1, 0.6),
        "model__epochs": IntDistribution(4, 30, log=True),
    },
)
