"""Made `format_1_history.tar.xz` at commit 25c02de: a workspace that every command has been used on."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from make_format_1_spellings import pack
from optuna.distributions import IntDistribution

from harness import Blend, Candidate, Neutralized, Workspace, models
from tests.support import LINEAR, make_table, noisy_truth

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="format_1-") as folder:
        table, new = make_table(700), make_table(20, 1)
        workspace = Workspace.init(table, "y", id="id", test=new, folds=3, holdout=0.15, path=folder)
        workspace.vet(LINEAR)
        space = {"model__num_leaves": IntDistribution(4, 12)}
        workspace.tune(Candidate(models.LightGBM(n_estimators=20, learning_rate=0.2), space=space, name="trees"), 3)
        workspace.evaluate()
        workspace.vet(Neutralized("trees_tuned", columns=["a", "b"], strength=0.25), name="neutral", dry_run=True)
        workspace.vet(Blend({"neutral": 0.7, "linear": 0.3}), name="mix", dry_run=True)
        workspace.remove("trees_tuned")
        workspace.vet(Blend({"neutral": 0.7, "linear": 0.3}), name="mix")
        workspace.vet(noisy_truth(table["y"], 1.2), name="imported", test_predictions=noisy_truth(new["y"], 1.2))
        workspace.vet(np.where(table["y"], 0.9, 0.1), name="leak")
        kept = workspace.status().version
        workspace.curate(max_members=2)
        status = workspace.revert(kept)
        expected = {f"v{number}": workspace.predict(version=number)["y"] for number in range(1, status.version + 1)}
        pd.DataFrame(expected).to_csv(Path(folder, "expected.csv"), index=False)
        Path(folder, "status.json").write_text(json.dumps(status.flat()))
        journal = Path(folder, "optuna.log")
        journal.write_text(re.sub(r'("owner": ?")[^"]*', r"\g<1>elsewhere:1:1", journal.read_text()))
        pack(Path(folder), "format_1_history")
