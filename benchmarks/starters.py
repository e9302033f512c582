"""Every starter on real tables, and what each source of diversity adds on held-out rows."""

from benchmarks.tables import real
from harness import Workspace

SOURCES = {
    "the base models": ["lightgbm_base", "xgboost_base", "catboost_base", "logistic_base"],
    "other models": ["rgf", "ffm", "entity_embedding", "autoencoder", "extra_trees", "random_forest"],
    "encodings": [
        "lightgbm_one_hot",
        "lightgbm_target",
        "lightgbm_crosses",
        "lightgbm_on_embeddings",
        "logistic_splines",
    ],
    "resampling": [
        "lightgbm_weighted",
        "xgboost_upsampled",
        "lightgbm_sandwich",
        "xgboost_sandwich",
        "rgf_sandwich",
        "ffm_sandwich",
    ],
    "the Criteo settings": ["criteo_xgboost", "criteo_lightgbm", "criteo_logistic"],  # its CatBoost is too slow here
}


def run(bench):
    train, held, about = real(bench.data, "porto_119k")
    workspace = Workspace.init(train, about["target"], path=bench.scratch())
    for source, names in SOURCES.items():
        for attempt in workspace.vet(names):
            bench.report(
                attempt.candidate,
                gini=attempt.score,
                rho_with_stack=attempt.spearman_stack,
                core_seconds=attempt.core_seconds,
                verdict=attempt.outcome,
            )
        status = workspace.curate()
        bench.report(
            f"curated after {source}",
            cv=status.score,
            held_out=workspace.evaluate(held).score,
            members=len(status.members),
        )


def all_of_them(bench):
    train, _, about = real(bench.data, "porto_19k")
    for attempt in Workspace.init(train, about["target"], path=bench.scratch(), missing=["-1"]).vet(all=True):
        bench.report(attempt.candidate, gini=attempt.score, core_seconds=attempt.core_seconds, verdict=attempt.outcome)
