"""A sandwich on one and on two one-core Dask workers, and what a job costs beyond its fit."""

from distributed import Client, LocalCluster

from benchmarks.measure import timed
from benchmarks.tables import porto_like
from harness import Candidate, Workspace, models, resamplers


def sandwich(rounds):
    return Candidate(models.LightGBM(n_estimators=rounds), resampler=resamplers.Sandwich())


def run(bench):
    table, seconds = porto_like(100_000, rate=0.037), {}
    for count in (1, 2):
        folder = Workspace.init(table, "target", id="id", categorical=["*_cat"], path=bench.scratch()).root
        with (
            LocalCluster(
                n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
            ) as cluster,
            Client(cluster) as client,
        ):
            workspace = Workspace(folder, client)
            workspace.vet(sandwich(1), dry_run=True)  # starts the workers' processes and makes the database
            seconds[count], attempt = timed(lambda: workspace.vet(sandwich(150)))  # noqa: B023
        bench.report(
            f"{count} worker(s)",
            seconds=seconds[count],
            milliseconds_a_job_beyond_its_fit=1000 * (seconds[count] * count - attempt.core_seconds) / 130,
            milliseconds_a_fit=1000 * attempt.core_seconds / 130,
        )
    bench.report("two against one", times_faster=seconds[1] / seconds[2])
