"""Parts of a user's own, and that the common checks catch their usual faults."""

import numpy as np
import pytest

from harness import CandidateFailed, UserError
from harness.extending import ColumnEncoder, Encoder, Matrix, Model, check_part, fit_scaling, scaled


class LeastSquares(Model):
    takes_weights = False
    fault: str = ""

    def fit(self, features, target, context):
        scaling = fit_scaling(features)
        table = np.column_stack([np.ones(features.rows), *scaled(features, scaling).numbers])
        weights = np.linalg.lstsq(table, target.indicators().T.astype(float), rcond=1e-6)[0]
        if self.fault == "random":
            weights *= np.random.default_rng().uniform(0.99, 1.01)
        features.numbers[0][:] = 0
        return {"scaling": scaling, "weights": weights}

    def load(self, state, task, threads):
        def predict(features):
            values = (
                np.column_stack([np.ones(features.rows), *scaled(features, state["scaling"]).numbers])
                @ state["weights"]
            )
            if self.fault == "batch":
                values = values + 1e-3 * np.log(features.rows)
            values = values + 0.2 if self.fault == "level" else values
            return values.clip(0.01, 0.99) if task.classes and self.fault != "range" else values

        return predict


class Leaky(Encoder):
    def fit(self, frame, target, context):
        state = {
            name: frame[name].astype(str).to_frame().assign(y=target.y).groupby(name)["y"].mean() for name in frame
        }
        return state, self.transform(state, frame)

    def transform(self, state, frame):
        return Matrix.of(np.column_stack([frame[name].astype(str).map(state[name]) for name in frame]))


class Negated(ColumnEncoder):
    DEFAULT_KIND = "number"
    keeps_order = True

    def fit_column(self, column):
        return None

    def encode_column(self, fitted, column):
        return Matrix.of(-column.to_numpy())


def test_a_sound_model_passes_on_every_task():
    check_part(LeastSquares())


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (LeastSquares(fault="random"), "doesn't repeat"),
        (LeastSquares(fault="batch"), "depends on the other rows"),
        (LeastSquares(fault="level"), "mean binary prediction"),
        (Leaky("city"), "tells its own label"),
        (Negated(), "falls as its source rises"),
    ],
)
def test_faults_are_caught(part, message):
    with pytest.raises(AssertionError, match=message):
        check_part(part, ["binary"])


def test_predictions_out_of_range_are_never_recorded(workspace):
    with pytest.raises((UserError, CandidateFailed), match="predicted from -0.* probabilities are wanted"):
        workspace.vet(LeastSquares(fault="range"))
    assert workspace.status().vetted == 0
