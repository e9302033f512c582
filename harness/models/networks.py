"""Neural networks, trained by Keras. Batches follow the table's size."""

from harness.core.target import Labels, Task
from harness.models.base import Model, Predict
from harness.parts import networks
from harness.parts.autoencoding import Denoising, activations
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State


class EmbeddingNetwork(networks.Embedding, Model):
    """A network that learns a small vector for each level of each category, beside the standardized numbers."""

    min_count = 3

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        return self.network.fit(features, target, context)

    def load(self, state: State, task: Task, threads: int) -> Predict:
        return lambda features: networks.predict(state, features, task)


class AutoencoderNetwork(Denoising, Model):
    """A network on the hidden activations of a denoising autoencoder. Give it `encoders.RankGauss()`.

    Args:
        hidden: How many units each hidden layer has, in the network that predicts.
        dropout: The share of those units that is dropped in a training step.
        learning_rate: That network's rate at the start. It falls to 0 along a cosine.
        epochs: About how many passes that network makes over the rows. A very small table gets more.
    """

    hidden: tuple[int, ...] = (128,)
    dropout: float = 0.3
    learning_rate: float = 1e-3
    epochs: int = 10

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        denoiser = self.fit_denoiser(features, context)
        head = networks.Supervised(self.hidden, self.dropout, self.learning_rate, self.epochs, gpu=self.gpu)
        # Activations are left as they are: standardizing would blow up the units that rarely fire.
        return {
            "denoiser": denoiser,
            "head": head.fit(activations(denoiser, features), target, context, standardize=False),
        }

    def load(self, state: State, task: Task, threads: int) -> Predict:
        return lambda features: networks.predict(state["head"], activations(state["denoiser"], features), task)
