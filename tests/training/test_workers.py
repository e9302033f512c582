"""This machine's worker processes."""

import os

from harness.training.workers import shared_pool


def test_a_workers_threads_sleep_soon_when_they_wait():
    (future,) = shared_pool(None).submit([lambda threads: os.environ.get("GOMP_SPINCOUNT")], 0, None, 1)
    assert future.result() == os.environ.get("GOMP_SPINCOUNT", "300")
