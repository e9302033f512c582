"""`harness.toml`: its keys, their meaning, and their checks."""

import codecs
import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.core.errors import UserError, unknown
from harness.core.files import write_whole

FILE = "harness.toml"
FORMAT = 2


def _key(default: Any, kind: Any, comment: str, example: Any = None, allowed: Any = None) -> Any:
    notes = {"kind": kind, "comment": comment, "example": example, "allowed": allowed}
    return field(default=default, metadata=notes)


_ABOVE_ZERO = (lambda value: value > 0, "above 0")
_NUMBER = int | float


def _one_of(*choices: str) -> tuple[Any, str]:
    return choices.__contains__, "one of " + ", ".join(map(repr, choices))


def _is_encoding(name: str) -> bool:
    try:
        return bool(codecs.lookup(name))
    except LookupError:
        return False


@dataclass(frozen=True)
class Config:
    format: int = _key(FORMAT, int, "The workspace's format version.")
    experiment: str = _key("", str, "The MLflow experiment. Another name starts another stack, and keeps this one.")
    train: str = _key("", str, "The training table. Feature columns may change; rows and labels may not.")
    test: str | None = _key(None, str, "What `harness predict` predicts when given no file.", "test.csv")
    target: str = _key("", str, "The column to predict.")
    task: str = _key(
        "binary", str, "binary, multiclass or regression.", allowed=_one_of("binary", "multiclass", "regression")
    )
    positive: str | None = _key(None, str | int, "The class whose probability is predicted.", "yes")
    metric: str = _key("gini", str, "A built-in metric, or FILE.py:NAME of a harness.Metric.")
    tweedie_power: float = _key(
        1.5, _NUMBER, "Of the Tweedie loss.", allowed=(lambda value: 1 < value < 2, "between 1 and 2")
    )
    id: str | None = _key(None, str, "Names each row in output, and aligns predictions files.", "id")
    weight: str | None = _key(None, str, "Row weights.", "weight")
    exposure: str | None = _key(None, str, "Predicted amounts are proportional to this column.", "exposure")
    group: str | None = _key(None, str, "Rows of one group stay on one side of every split.", "customer")
    time: str | None = _key(None, str, "Nothing is fitted on rows later than those it predicts.", "date")
    environment: str | None = _key(None, str, "Scores are also given for each value of this column.", "region")
    leave_environment_out: bool = _key(False, bool, "Make each environment a fold.")
    fold_column: str | None = _key(None, str, "Take the folds from this column.", "fold")
    folds: int = _key(5, int, "Cross-validation folds.", allowed=(lambda value: value >= 2, "at least 2"))
    holdout: float = _key(
        0.0,
        _NUMBER,
        "The share of rows sealed for `harness evaluate`.",
        allowed=(lambda value: 0 <= value <= 0.9, "from 0 to 0.9"),
    )
    seed: int = _key(
        0, int, "Seeds the folds and every fit.", allowed=(lambda value: 0 <= value < 2**32, "from 0 to 2**32 - 1")
    )
    split_copies: bool = _key(
        False, bool, "Let exact copies of a row fall into different folds, however many there are."
    )
    drop: tuple[str, ...] = _key((), list, "Columns or globs that are never features.")
    categorical: tuple[str, ...] = _key((), list, "Columns or globs that are categories, whatever they hold.")
    text: tuple[str, ...] = _key((), list, "Columns or globs that are free text. Sentences are found without it.")
    missing: tuple[str, ...] = _key((), list, "Feature values that mean missing, besides empty cells, NA and the like.")
    decimal: str | None = _key(None, str, "The decimal mark, where a file leaves it open.", ",", _one_of(".", ","))
    day_first: bool | None = _key(None, bool, "Whether 01/02/2024 is in February, where a file leaves it open.", True)
    encoding: str | None = _key(
        None,
        str,
        "Of CSV files that aren't UTF-8 or UTF-16; Windows-1252 by default.",
        "iso-8859-2",
        (_is_encoding, "the name of an encoding"),
    )
    delimiter: str | None = _key(
        None,
        str,
        "Between the cells of every CSV file; found in each by default.",
        ";",
        (lambda value: len(value) == 1 and value.isascii(), "one character"),
    )
    header: bool | None = _key(None, bool, "Whether a table's first row names its columns; found by default.", False)
    sheet: str | None = _key(None, str, "The sheet to read, in a workbook with several tables.", "Data")
    test_sheet: str | None = _key(None, str, "The test table's sheet, if it is another.", "Test")
    unfamiliar: str = _key(
        "warn",
        str,
        "For new rows unlike the training rows: warn, refuse or ignore.",
        allowed=_one_of("warn", "refuse", "ignore"),
    )
    flag_unfamiliar: bool = _key(False, bool, "Add a column to predictions that names where each row is unfamiliar.")
    margin: float = _key(
        1.0,
        _NUMBER,
        "Standard errors that a gain must exceed; 0 takes any gain.",
        allowed=(lambda value: value >= 0, "at least 0"),
    )
    cores: int | None = _key(None, int, "Cores to use; all by default.", 4, _ABOVE_ZERO)
    fit_time_limit: float | None = _key(None, _NUMBER, "Seconds after which one fit is killed.", 3600, _ABOVE_ZERO)
    cache_gb: float = _key(5.0, _NUMBER, "Size of the cache of fits.", allowed=(lambda value: value >= 0, "at least 0"))
    tracking_uri: str | None = _key(
        None,
        str,
        "A shared MLflow server, in place of mlflow.db.",
        "http://127.0.0.1:5000",
        (lambda value: value.startswith(("http://", "https://")), "an http:// or https:// address"),
    )
    optuna_storage: str | None = _key(
        None, str, "A shared database for studies, in place of optuna.log.", "postgresql+psycopg2://127.0.0.1/optuna"
    )
    columns: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in fields(self)[:-1]:
            value, kind, allowed = getattr(self, key.name), key.metadata["kind"], key.metadata["allowed"]
            if value is None:
                continue
            if kind is list:
                items = value if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, key.name, tuple(map(str, items)))
            elif not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
                wanted = {str: "text in quotes", bool: "true or false", int: "a whole number"}.get(kind, "a number")
                raise UserError(f"`{key.name}` must be {wanted}, not {value!r}.")
            elif allowed and not allowed[0](value):
                raise UserError(f"`{key.name}` must be {allowed[1]}, not {_without_secret(value)!r}.")
        for name in ("experiment", "train", "target"):
            if not getattr(self, name):
                raise UserError(f"`{name}` is missing.")
        if not isinstance(self.columns, dict):
            raise UserError("`columns` must be a table of column = kind.")
        for name, kind in self.columns.items():
            if kind not in ("number", "category", "date", "text"):
                raise UserError(f"`columns.{name}` must be number, category, date or text, not {kind!r}.")
        for name, way in (("tracking_uri", "MLFLOW_TRACKING_USERNAME and _PASSWORD"), ("optuna_storage", "PGPASSWORD")):
            if (uri := getattr(self, name)) and _without_secret(uri) != uri:
                raise UserError(f"`{name}` holds a password, which would be shared with the file. Set {way} instead.")

    @property
    def roles(self) -> dict[str, str]:
        """The columns that have a job, by that job."""
        names = ("target", "id", "weight", "exposure", "group", "time", "environment", "fold_column")
        return {role: getattr(self, role) for role in names if getattr(self, role)}


def _without_secret(value: Any) -> Any:
    if not isinstance(value, str) or "://" not in value:
        return value
    parts = urlsplit(value)
    return f"{parts.scheme}://…" if parts.password or "password=" in parts.query else value


def read_config(root: Path) -> Config:
    if not (root / FILE).is_file():
        raise UserError(
            f"{str(root)!r} is no workspace: it has no {FILE}. Make it one with `harness init TRAIN --target COL`."
        )
    try:
        values = tomllib.loads((root / FILE).read_text("utf-8-sig"))
        require_known_format(values.get("format", FORMAT))
        require_known_keys(values)
        return Config(**values)
    except (ValueError, UserError) as error:
        raise UserError(f"{FILE}: {error}") from error


def require_known_keys(values: dict[str, Any]) -> None:
    known = {key.name for key in fields(Config)}
    for name in values.keys() - known:
        raise unknown("key", name, known)


def require_known_format(version: Any) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"This workspace has format {version}, and this harness reads up to {FORMAT}. Upgrade harness.")


def write_config(root: Path, config: Config) -> None:
    """Writes a commented file, or changes in the user's own only the values that differ."""
    import tomlkit

    if not (root / FILE).exists():
        write_whole(root / FILE, _commented(config).encode(), durable=True)
        return
    old, document = read_config(root), tomlkit.parse((root / FILE).read_text("utf-8-sig"))
    for name, value in vars(config).items():
        if name == "columns":
            _update(document.setdefault(name, tomlkit.table()), value)
        elif value is None:
            document.pop(name, None)
        elif value != getattr(old, name):
            document[name] = value
    write_whole(root / FILE, tomlkit.dumps(document).encode(), durable=True)


def _update(table: Any, values: dict[str, str]) -> None:
    for name in table.keys() - values.keys():
        del table[name]
    table.update({name: value for name, value in values.items() if table.get(name) != value})


def _commented(config: Config) -> str:
    import tomlkit

    lines = []
    for key in fields(config)[:-1]:
        value = getattr(config, key.name)
        setting = tomlkit.dumps({key.name: key.metadata["example"] if value is None else value})
        lines.append(f"# {key.metadata['comment']}\n{'# ' if value is None else ''}{setting}\n")
    lines.append("# Each feature's kind: number, category or date. New columns are recognized by themselves.\n")
    return "".join(lines) + tomlkit.dumps({"columns": config.columns})
