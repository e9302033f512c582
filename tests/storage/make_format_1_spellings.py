"""Made `format_1_spellings.tar.xz` at commit 25c02de: a workspace whose cells that version read in its own way."""

import copy
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from harness import Candidate, Neutralized, Workspace, encoders, models


def table(rows, seed):
    rng = np.random.default_rng(seed)
    postcode, band, owner = rng.integers(6, size=rows), rng.integers(4, size=rows), rng.random(rows) < 0.5
    amount, days = rng.integers(1000, 9000, rows), rng.integers(400, size=rows)
    years = rng.uniform(0.2, 1, rows).round(2)
    rate = np.exp(0.4 * postcode - 0.4 * band + owner + amount / 9000 + days / 400 - 1)
    return pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(rows)],
            "postcode": [f"0{1067 + code}" for code in postcode],
            "band": [f"{code},0" for code in band],
            "owner": owner,
            "amount": ["-999" if value < 1500 else f"{value:,}".replace(",", ".") for value in amount],
            "day": (pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"),
            "years": years,
            "region": rng.choice(["01", "02", "03"], rows),
            "y": rng.poisson(rate * years),
        }
    )


def pack(folder, name):
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:  # nothing of the machine that made it
        database.executescript(
            "UPDATE experiments SET artifact_location = 'elsewhere'; UPDATE runs SET artifact_uri = 'elsewhere';"
            "UPDATE tags SET value = 'elsewhere:1:1' WHERE key = 'mlflow.harness.owner'; VACUUM;"
        )
    for unneeded in (".harness", "candidates"):
        shutil.rmtree(folder / unneeded)
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
        archive.add(folder, ".", filter=lambda entry: entry.replace(uname="", gname="", uid=0, gid=0, deep=False))


CANDIDATES = {
    "linear": Candidate(models.Linear(C=1.0), features=copy.copy),
    "trees": Candidate(models.LightGBM(n_estimators=15), [encoders.Target(kind="all"), encoders.Native()]),
    "neutral": Neutralized("linear", strength=0.3),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="format_1-") as scratch:
        folder = Path(scratch).resolve()
        table(400, 0).to_csv(folder / "train.csv", sep=";", decimal=",", index=False)
        table(30, 1).to_csv(folder / "test.csv", sep=";", decimal=",", index=False)
        jobs = {"id": "id", "exposure": "years", "environment": "region", "test": folder / "test.csv"}
        reading = {"categorical": ["postcode", "band", "owner"], "missing": ["-999"]}
        workspace = Workspace.init(folder / "train.csv", "y", path=folder, folds=2, **jobs, **reading)
        for name, candidate in CANDIDATES.items():
            workspace.vet(candidate, name=name, dry_run=name != "linear")  # a dry run's fits aren't kept
        expected = {name: workspace.predict(candidate=name)["y"] for name in CANDIDATES}
        expected |= {"stack": workspace.predict()["y"], "score": workspace.evaluate(folder / "test.csv").score}
        pd.DataFrame(expected).to_csv(folder / "expected.csv", index=False)
        pack(folder, "format_1_spellings")
