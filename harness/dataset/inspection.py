"""What in a training table could spoil the verdicts. Each note names the option that deals with it."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from harness.config import Config
from harness.core.errors import examples
from harness.core.target import Labels
from harness.dataset.familiarity import CODES, as_floats
from harness.encoders.target import between_levels
from harness.tables.cells import TEXT, typed_kinds, without_point_zero

SAMPLE = 50_000
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|key|index|row_?n\w*))$|(?i:^id[_ ])|[a-z]I[dD]$|^ID")
_PERSON_NAME = re.compile(
    r"(?i)(customer|client|user|patient|subject|member|account|household|policy|device)[_ ]?(no|nr|number|code|id)?$"
)
_TIME_NAME = re.compile(
    r"(?i:(^|[^a-z])(date|time|timestamp|year|month|week|day|period|era|ts)s?([^a-z]|$))|[a-z](DT|Date|Time)$"
)


def find_leaks(frame: pd.DataFrame, target: Labels, time: str | None) -> dict[str, str]:
    """The columns that must not be features, each with the reason."""
    leaks = {}
    top, top_labels = frame[:2000], target.take(slice(2000))
    for name, column in frame.items():
        if _may_copy(top[name], top_labels) and _copies(column, target):
            leaks[name] = "it copies the target"
        elif len(column) > 20 and name != time and top[name].is_unique and _is_row_id(column):
            leaks[name] = "it looks like a row id (to keep it in the output, use --id)"
    return leaks


def _may_copy(column: pd.Series, target: Labels) -> bool:
    return np.ptp(target.y) == 0 or _copies(column, target)


def _copies(column: pd.Series, target: Labels) -> bool:
    if target.task.kind == "regression":
        varies = column.dtype.kind == "f" and column.notna().all() and column.min() < column.max()
        if not varies:
            return False
        scaled = column.to_numpy(np.float64) / column.abs().max()  # or the square of a huge value would overflow
        return abs(np.corrcoef(scaled, target.y)[0, 1]) > 1 - 1e-9
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return len(values) == len(np.unique(target.y)) == len(np.unique(codes.astype(np.int64) * 128 + target.y))


def _is_row_id(column: pd.Series) -> bool:
    has_id_name = bool(_ID_NAME.search(str(column.name)))
    if column.dtype == "category":
        return has_id_name and column.is_unique
    if column.dtype.kind != "f" or (column % 1 != 0).any() or not column.is_unique:
        return False
    consecutive = column.max() - column.min() < 2 * len(column)
    return has_id_name or consecutive or column.is_monotonic_increasing


def notes_on(frame: pd.DataFrame, target: Labels, test: pd.DataFrame, config: Config) -> list[str]:
    """`test` holds the first rows of the test table, typed; it has no columns where there is none."""
    notes, coded = [], defaultdict(list)
    rows = np.sort(np.random.default_rng(0).permutation(len(frame))[:SAMPLE])
    sample, labels = frame.take(rows), target.take(rows)
    chooses_folds = config.time or config.fold_column or config.leave_environment_out
    texts = [name for name, kind in typed_kinds(frame).items() if kind == TEXT]
    if texts:
        notes.append(
            f"Free text is in {examples(texts, 6)}. `search` reads it, as do logistic_text, linear_text and "
            "lightgbm_text. For a column that is a category, use --categorical."
        )
    for name, column in sample.drop(columns=texts).items():
        bins, values = _bins(column)
        if not np.ptp(bins) and frame[name].nunique(dropna=False) <= 1:
            notes.append(f"{name!r} is {'empty' if column.isna().all() else 'constant'}.")
            continue
        explained = _explained(bins, labels)
        may_group = not (chooses_folds or config.group) and len(values) >= 20
        if may_group and (why := _why_a_group(frame[name], test.get(name), explained)):
            notes.append(f"{name!r} looks like a group: {why}. If new rows come from other ones, use --group {name}.")
        elif explained > (0.9 if target.task.kind == "regression" and labels.y.all() else 0.7):
            notes.append(
                f"{name!r} alone nearly gives the target: it explains {min(explained, 1):.0%} of it. If it is known "
                f"only afterwards, use --drop {name}."
            )
        if column.dtype == "category":
            notes += _notes_on_levels(frame[name])
            continue
        for code in (_codes_for_missing if column.dtype.kind == "f" else _dates_for_missing)(values):
            coded[code].append(name)
        if not chooses_folds and (why := _why_time(column, values, test.get(name))):
            notes.append(f"{why}. If you will predict later rows, use --time {name}: random folds would flatter.")
    for code, names in coded.items():
        notes.append(f"{code} stands apart in {examples(names, 6)}. If it means missing, use --missing {code}.")
    if target.task.kind == "multiclass":
        counts = np.bincount(target.y, minlength=target.task.outputs)
        notes += [
            f"Class {name!r} has only {count} row(s)." for name, count in zip(target.task.classes, counts) if count < 5
        ]
    return notes


def _bins(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level or bin, with 0 for missing; and the distinct values, or levels' codes, in order."""
    if column.dtype == "category":
        codes = column.array.codes.astype(np.intp) + 1
        return codes, np.flatnonzero(np.bincount(codes))
    places, values = pd.factorize(as_floats(column.to_numpy()), sort=True)
    # Equal shares of the distinct values, so that a few amounts beside many zeros get bins of their own.
    count = min(len(values), 64)
    bin_of_value = np.arange(len(values)) * count // max(len(values), 1) + 2
    bin_of_value[:1] = 1
    return np.append(bin_of_value, 0)[places], values


def _explained(bins: np.ndarray, target: Labels) -> float:
    """The share of the labels' variance that lies between bins, beyond chance. Where most amounts are zero, it may
    be that of having any."""
    mass = np.bincount(bins)
    freedom = len(bins) - np.count_nonzero(mass)
    if freedom < 20:
        return 0.0

    def share(outputs: np.ndarray) -> float:
        centred = outputs - outputs.mean(axis=1, keepdims=True)
        variances = centred.var(axis=1)
        between = [between_levels(mass, np.bincount(bins, y), variance) for y, variance in zip(centred, variances)]
        return float(np.dot(between, variances) / (variances.sum() or 1.0) / freedom)

    explained = share(target.indicators().astype(np.float64))
    if target.task.kind == "regression" and np.mean(target.y == 0) > 0.5:
        return max(explained, share((target.y != 0)[None].astype(np.float64)))
    return explained


def _why_a_group(column: pd.Series, in_test: pd.Series | None, explained: float) -> str | None:
    name, is_category = str(column.name), column.dtype == "category"
    has_name = bool(_ID_NAME.search(name) or _PERSON_NAME.search(name))
    if not is_category and not (has_name and column.dtype.kind == "f" and (column.dropna() % 1 == 0).all()):
        return None
    count = column.nunique()
    if not len(column) / 200 <= count <= 0.9 * column.count():
        return None
    sizes = f"its {count:,} values have {column.count() / count:.1f} rows each"
    if in_test is not None and in_test.count() >= 20:
        unseen = 1 - in_test.dropna().isin(column.dropna().unique()).mean()
        alone = (column.value_counts() == 1).sum() / column.count()  # about the share of unseen ones in a random split
        return f"{sizes}, and {unseen:.0%} of the test rows have a new one" if unseen > (1 + alone) / 2 else None
    if explained > 0.5:
        return f"{sizes}, which tend to share their label"
    return sizes if has_name else None


def _why_time(column: pd.Series, values: np.ndarray, in_test: pd.Series | None) -> str | None:
    name, is_date = str(column.name), column.dtype.kind == "M"
    has_name = is_date or bool(_TIME_NAME.search(name))
    if len(values) < 3 or column.isna().any():
        return None
    has_name = has_name or (values[0] >= 19000101 and values[-1] <= 21001231 and (values % 10000 <= 1231).all())
    numbers = as_floats(column.to_numpy())
    if in_test is not None and in_test.count() >= (5 if has_name else 20):
        later = as_floats(in_test.dropna().to_numpy())
        if np.mean(later >= values[-1]) > 0.95 and np.mean(numbers < values[-1]) > 0.5:
            return f"The test rows come after the training rows in {name!r}"
    if has_name and abs(np.corrcoef(np.searchsorted(values, numbers), np.arange(len(numbers)))[0, 1]) > 0.9:
        return f"The rows are in order of {name!r}"
    return None


def _codes_for_missing(values: np.ndarray) -> list[str]:
    """Values such as -999 at an end of a column's range, and apart from the rest."""
    if len(values) < 4:
        return []
    span, found = values[-2] - values[1], []
    low, high = values[0], values[-1]
    alone_below_zero = values[1] >= 0 and (low != -1 or len(values) > 5)
    if low < 0 and low in CODES and (alone_below_zero or values[1] - low > span / 2):
        found.append(f"{low:.0f}")
    if high > 0 and high in CODES and high - values[-2] > span / 2:
        found.append(f"{high:.0f}")
    return found


def _dates_for_missing(seconds: np.ndarray) -> list[str]:
    """Placeholders such as 9999-12-31 at an end of a column's range, and over ten years from the rest."""
    if len(seconds) < 4:
        return []
    ends = [seconds[end] for end, beside in ((0, 1), (-1, -2)) if abs(seconds[end] - seconds[beside]) > 3.2e8]
    days = [str(np.datetime64(int(end), "s").astype("datetime64[D]")) for end in ends]
    return [day for day in days if day.endswith(("-01-01", "-12-30", "-12-31"))]


def _notes_on_levels(column: pd.Series) -> list[str]:
    name, levels = column.name, pd.Series(column.cat.categories)
    if len(levels) == len(column) > 20:
        return [f"{name!r} has another text in every row: if it is an id, use --id."]
    units = levels.head(1000).str.replace(r"^-?[\d.,]*\d ?([^\d\s.,]{1,6})$", r"\1", regex=True)
    if len(levels) > 20 and units.nunique() == 1:
        return [f"{name!r} is a category, as its numbers have a unit, such as {levels[0]!r}. Remove the unit."]
    if len(twice := levels[without_point_zero(levels).duplicated(keep=False)]):
        return [f"{name!r} has the levels {examples(twice, 4)}, which stay apart. If they are one, spell them alike."]
    return []
