"""TabM, many networks that share their weights. It needs the torch extra, and takes minutes."""

from optuna.distributions import FloatDistribution, IntDistribution

from harness import Candidate, models

candidate = Candidate(
    model=models.TabM(tabm_k=16, d_block=256, num_emb_type="pwl", patience=8),
    space={
        "model__lr": FloatDistribution(0.0005, 0.005, log=True),
        "model__dropout": FloatDistribution(0.0, 0.4),
        "model__n_blocks": IntDistribution(1, 4),
    },
)
