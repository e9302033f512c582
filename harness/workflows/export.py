"""`export`: the stack as an MLflow model that predicts without the workspace."""

import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from harness.core.errors import UserError
from harness.prediction.imported import imported_in
from harness.prediction.node import Node
from harness.session import Session
from harness.storage import packaging
from harness.workflows.choice import Request, predictor_for

_ALWAYS = ("mlflow", "numpy", "pandas", "pyarrow", "scipy", "cloudpickle", "psutil")


def requirements(root: Node) -> list[str]:
    """What predicting needs, pinned. Networks and linear models need nothing: they are kept as arrays."""
    distributions = metadata.packages_distributions()
    names = set(_ALWAYS)
    for node in root.walk():
        libraries, modules = node.libraries()
        names |= libraries | {name for module in modules for name in distributions.get(module, ())}
    installed = {name for library in names for name in distributions.get(library, [library])}  # e.g. xgboost-cpu
    return sorted({f"{name.lower()}=={metadata.version(name).partition('+')[0]}" for name in installed})


def export(session: Session, folder: Path, request: Request, register: str | None) -> str | None:
    """Returns the version in the model registry, if it was registered. The folder appears whole."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{str(folder)!r} already exists. Name a new or empty folder.")
    predictor = predictor_for(session, request)
    if imported := imported_in(predictor.root):
        raise imported[0].lacks_model_for("new rows")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".part-") as scratch:
        packaging.save_model(Path(scratch, "model"), predictor, requirements(predictor.root))
        shutil.rmtree(folder, ignore_errors=True)
        Path(scratch, "model").rename(folder)
    if register is None:
        return None
    session.tables.open_record()
    return packaging.register(session.ledger, folder, register, predictor.root.name)
