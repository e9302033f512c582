"""What the author of a model, an encoder or a resampler needs, and the checks that our own parts pass."""

from harness.conformance import check_part
from harness.core.errors import NotApplicable
from harness.core.folds import split_rows
from harness.core.target import Labels, Task
from harness.encoders.base import ColumnEncoder, Encoder
from harness.models.base import Model
from harness.parts.matrix import Feature, Matrix, fit_scaling, scaled, without_codes
from harness.parts.part import Context, State
from harness.resamplers import Bag, Resampler

__all__ = [
    "Bag",
    "ColumnEncoder",
    "Context",
    "Encoder",
    "Feature",
    "Matrix",
    "Model",
    "NotApplicable",
    "Resampler",
    "State",
    "Labels",
    "Task",
    "check_part",
    "fit_scaling",
    "scaled",
    "split_rows",
    "without_codes",
]
