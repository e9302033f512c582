"""A predictor as an MLflow pyfunc model, and its place in the model registry."""

import pickle
import shutil
import tempfile
import warnings
from pathlib import Path

import harness
from harness.prediction.predictor import Predictor
from harness.storage.ledger import Ledger
from harness.storage.store import import_mlflow

# All that predicting imports. Our package is on no index, so the model carries it.
_SHIPPED = (
    *("__init__.py", "config.py", "resamplers.py", "core", "tables", "usercode", "parts", "encoders", "models"),
    *("recipes", "selection", "dataset", "training", "prediction"),
)


def save_model(folder: Path, predictor: Predictor, requirements: list[str]) -> None:
    mlflow = import_mlflow()
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

    layout, inputs, outputs = predictor.layout, predictor.columns, predictor.layout.outputs
    # MLflow refuses integers for a double column and NaN for an integer one, so cells are typed by us instead.
    identifier = [ColSpec(AnyType(), layout.id, required=False)] if layout.id else []
    flag = ColSpec("string", "unfamiliar", required=False)
    settings = {"unfamiliar": "string", "flag_unfamiliar": "boolean"}
    signature = ModelSignature(
        Schema([*identifier, *(ColSpec(AnyType(), name) for name in inputs)]),
        Schema(
            [*identifier, *(ColSpec("double", name) for name in outputs), *([] if flag.name in outputs else [flag])]
        ),
        ParamSchema([ParamSpec(name, kind, layout.settings[name]) for name, kind in settings.items()]),
    )
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example")  # it would put training rows into the model
        source, code = Path(harness.__file__).parent, Path(scratch, "harness")
        shutil.copytree(
            source,
            code,
            ignore=lambda place, names: [
                name for name in names if name == "__pycache__" or (Path(place) == source and name not in _SHIPPED)
            ],
        )
        Path(scratch, "stack.pkl").write_bytes(pickle.dumps(predictor.stored()))
        mlflow.pyfunc.save_model(
            folder,
            loader_module="harness.prediction.serving",
            data_path=str(Path(scratch, "stack.pkl")),
            code_paths=[str(code)],
            signature=signature,
            pip_requirements=requirements,
        )


def register(ledger: Ledger, folder: Path, name: str, description: str) -> str:
    """Uploads the model to a run of its own, and returns its version in the registry."""
    run_id = ledger.start(f"export of {description}", "export")
    with ledger.store.client() as client:
        from mlflow.exceptions import MlflowException

        client.log_artifacts(run_id, str(folder), "model")
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = client.create_model_version(name, f"{client.get_run(run_id).info.artifact_uri}/model", run_id).version
    ledger.finish(run_id, {"registered_as": name, "model_version": version})
    return str(version)
