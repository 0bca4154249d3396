"""Say on stderr what a long step is doing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

SECONDS_BETWEEN_LINES = 5.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(spark: SparkSession, step: str) -> Iterator[None]:
    """Plain lines, since they mostly end up in a scheduler's log."""
    started, finished = time.monotonic(), threading.Event()

    def watch() -> None:
        # The longer a step has run, the less often it reports.
        while not finished.wait(max(SECONDS_BETWEEN_LINES, (time.monotonic() - started) / 20)):
            tracker = spark.sparkContext.statusTracker()
            stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
            tasks = "".join(
                f", stage {s.stageId}: {s.numCompletedTasks}/{s.numTasks} tasks" for s in stages
            )
            say(f"{step}: {time.monotonic() - started:.0f} s{tasks}")

    say(f"{step}: started")
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
    say(f"{step}: done in {time.monotonic() - started:.1f} s")
