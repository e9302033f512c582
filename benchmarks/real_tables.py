"""Other tasks and fold kinds on real tables: is the stack as good as its best member on a sealed holdout?"""

from benchmarks.measure import harness

CASES = {
    "diamonds/diamonds.parquet": ["--target", "price"],
    "hpc_job_class/hpc_job_class.parquet": ["--target", "class"],
    "fremtpl2/fremtpl2.parquet": ["--target", "ClaimNb", "--exposure", "Exposure", "--drop", "has_claim"],
    "nycflights_delay/nycflights_delay.parquet": ["--target", "delayed", "--time", "sched_dep"],
    "bank_marketing/bank-additional.csv": ["--target", "y"],
}


def run(bench):
    for file, options in CASES.items():
        folder = bench.scratch()
        task = harness(folder, "init", bench.data / file, *options, "--holdout", 0.3).lines[0]["task"]
        vet = harness(
            folder,
            "vet",
            "linear_base" if task == "regression" else "logistic_base",
            "lightgbm_base",
            "xgboost_base",
            "lightgbm_target",
        )
        found = harness(folder, "evaluate").lines[0]
        figures = {name: found[name] for name in ("metric", "score", "best_member", "lead", "lead_se")}
        bench.report(file, **figures, members=len(found["members"]), seconds=vet.seconds)
