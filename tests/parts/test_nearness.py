"""The kernel model and the neighbour features."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss

from harness import encoders, models
from harness.core.target import Labels, Task
from harness.encoders.pipeline import encode, fit_encoders
from harness.parts import space
from harness.parts.matrix import Matrix
from harness.parts.part import Context

NEIGHBOURS = [encoders.Neighbours()]


def hills(rows, seed=0):
    """Two columns that hold a fine pattern, and eight that hold nothing."""
    values = np.random.default_rng(seed).uniform(-1, 1, (rows, 10))
    return values, np.sin(6 * values[:, 0]) * np.cos(6 * values[:, 1])


def fitted(model, values, target):
    state = model.fit(Matrix.of(values), target, Context())
    predict = model.load(state, target.task, 1)
    return state, lambda new: predict(Matrix.of(new))


def test_in_one_region_the_kernel_is_scikit_learns_kernel_ridge():
    (values, y), new = hills(600), hills(100, 1)[0]
    weight = np.random.default_rng(0).uniform(0.5, 1.5, 600)
    state, predict = fitted(models.Kernel(smoothing=20), values, Labels(Task("squared"), y + 5, weight))
    level = np.average(y + 5, weights=weight)
    points, new_points = (space.placed(state["space"], Matrix.of(rows)) for rows in (values, new))
    reference = KernelRidge(20 * state["space"]["noise"], kernel="precomputed")
    reference.fit(Matern(nu=0.5)(points), y + 5 - level, weight)
    assert predict(new)[:, 0] == pytest.approx(level + reference.predict(Matern(nu=0.5)(new_points, points)), abs=1e-3)


def test_the_spaces_gradient_is_that_of_the_likelihood():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(40, 3)), rng.normal(size=(40, 1))
    labels -= labels.mean()

    def loss(change):
        kernel = Matern(nu=0.5)(points @ (np.eye(3) + change[:9].reshape(3, 3))) + 0.2 * np.exp(change[9]) * np.eye(40)
        return 20 * np.log(labels.T @ np.linalg.solve(kernel, labels)).item() + np.linalg.slogdet(kernel)[1] / 2

    by_mapping, by_noise = space._gradients(points, labels, np.full(40, 0.2))
    assert np.append(by_mapping, by_noise / 2) == pytest.approx(optimize.approx_fprime(np.zeros(10), loss), abs=1e-3)


def test_the_kernel_learns_which_columns_count_and_regions_cost_little():
    (values, y), (new, truth) = hills(3000), hills(1000, 1)
    errors = []
    for rows in (2000, 400):
        predict = fitted(models.Kernel(region_rows=rows), values, Labels(Task("squared"), y))[1]
        errors.append(np.std(predict(new)[:, 0] - truth) / truth.std())
    assert errors[0] < 0.15 and errors[1] < 0.2


def test_the_kernels_probabilities_are_near_the_true_ones():
    (values, signal), (new, truth) = hills(4000), hills(4000, 1)
    chance, new_chance = (1 / (1 + np.exp(1 - 4 * one)) for one in (signal, truth))
    y, new_y = (np.random.default_rng(seed).random(4000) < one for seed, one in enumerate((chance, new_chance), 7))
    predict = fitted(models.Kernel(), values[:, :3], Labels(Task("binary", ("0", "1")), y.astype(np.int8)))[1]
    assert log_loss(new_y, predict(new[:, :3])) < 1.08 * log_loss(new_y, new_chance)


def neighbours(values, y, **beside):
    frame = pd.DataFrame(values).add_prefix("x")
    states, matrix = fit_encoders(NEIGHBOURS, frame, Labels(Task("squared"), y, **beside), Context(), 1)
    return pd.DataFrame(matrix.table(), columns=matrix.names), states, frame


def test_neighbours_tell_the_label_and_a_known_row_finds_itself():
    values, y = hills(3000)
    made, states, frame = neighbours(values, y)
    assert np.corrcoef(made["neighbours(kernel)"], y)[0, 1] > 0.95
    nearest = encode(NEIGHBOURS, states, frame).table()[:, list(made).index("neighbours(1)")]
    assert nearest == pytest.approx(y - y.mean(), abs=1e-5)


def test_neighbours_come_from_other_groups():
    group = np.repeat(np.arange(500), 5)
    values, y = hills(500)[0][group], np.random.default_rng(3).normal(size=500)[group]
    assert np.corrcoef(neighbours(values, y)[0]["neighbours(1)"], y)[0, 1] > 0.9
    assert abs(np.corrcoef(neighbours(values, y, group=group)[0]["neighbours(1)"], y)[0, 1]) < 0.3


def test_neighbours_come_from_earlier_rows():
    time = np.arange(2000)
    nearest = neighbours(hills(2000)[0], time.astype(float), time=time)[0]["neighbours(1)"] + time.mean()
    assert nearest[:150].isna().all() and (nearest[200:] < time[200:]).all()


def test_columns_that_tell_the_day_dont_spoil_later_rows():
    rng, day = np.random.default_rng(0), np.arange(2000) // 8
    a, b = rng.normal(size=(2, 2000))
    values, y = np.column_stack([a, b, day, day // 30]), a * b + rng.normal(size=250)[day]
    _, predict = fitted(models.Kernel(), values[:1600], Labels(Task("squared"), y[:1600], time=day[:1600]))
    assert np.sqrt(np.mean(np.square(predict(values[1600:])[:, 0] - (a * b)[1600:]))) < 0.4
