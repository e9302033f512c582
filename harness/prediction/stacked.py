"""A stack version as a node: the meta-learner over its members."""

from dataclasses import dataclass

import numpy as np

from harness.prediction.node import Batch, Node, weighted_sum


@dataclass(frozen=True, eq=False, kw_only=True)
class Stacked(Node):
    kind = "stacked"

    weights: list[float]  # of the members' predictions on the link scale
    intercept: list[float]

    def predict(self, batch: Batch) -> np.ndarray:
        loss = self.task.loss_function
        links = [loss.link(one.T.astype(np.float64)) for one in batch.inputs]
        total = np.array(self.intercept)[:, None] + weighted_sum(self.weights, links)
        return loss.inverse(total).T
