"""`export`: the stack as an MLflow model that predicts without the workspace."""

import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from harness import usercode
from harness.core.errors import UserError
from harness.parts.part import State
from harness.prediction.predictor import Predictor, leaves
from harness.session import Session
from harness.storage import packaging
from harness.workflows.predict import bundle, cannot_predict, imported

_ALWAYS = ("mlflow", "numpy", "pandas", "pyarrow", "scipy", "cloudpickle", "psutil")


def requirements(model: State) -> list[str]:
    """What predicting needs, pinned. Networks and linear models need nothing: they are kept as arrays."""
    distributions = metadata.packages_distributions()
    names = set(_ALWAYS)
    for leaf in leaves(model):
        parts = usercode.loads(leaf["candidate"]).parts
        names |= {name for part in parts if not part.predicts_alone for name in part.libraries}
        names |= {name for module in leaf["imports"] for name in distributions.get(module, ())}
    installed = {name for library in names for name in distributions.get(library, [library])}  # e.g. xgboost-cpu
    return sorted({f"{name.lower()}=={metadata.version(name).partition('+')[0]}" for name in installed})


def export(
    session: Session, folder: Path, version: int | None, candidate: str | None, register: str | None
) -> str | None:
    """Returns the version in the model registry, if it was registered. The folder appears whole."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{str(folder)!r} already exists. Name a new or empty folder.")
    whole = bundle(session, version, candidate)
    for leaf in imported(whole["model"]):
        raise cannot_predict(leaf, "new rows")
    predictor = Predictor(whole)
    outputs = list(predictor.task.classes) if predictor.task.outputs > 1 else [whole["target"]]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".part-") as scratch:
        packaging.save_model(Path(scratch, "model"), whole, predictor.columns, outputs, requirements(whole["model"]))
        shutil.rmtree(folder, ignore_errors=True)
        Path(scratch, "model").rename(folder)
    if register is None:
        return None
    session.open_record()
    return packaging.register(session.ledger, folder, register, whole["model"]["name"])
