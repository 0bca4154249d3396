"""Time contenders in turn, and print one row of the results table."""

import shutil
import statistics
import sys
import time
from dataclasses import dataclass, field

from benchmarks.data import FOLDER

OUT = FOLDER / "out"


def fresh(name):
    shutil.rmtree(OUT / name, ignore_errors=True)
    return str(OUT / name)


def shuffle_bytes(spark):
    executors = spark.sparkContext._jsc.sc().statusStore().executorList(True)
    return sum(executors.apply(i).totalShuffleWrite() for i in range(executors.size()))


@dataclass
class Result:
    seconds: float = 0.0
    shuffled: int = 0
    answer: object = None
    runs: list = field(default_factory=list)


@dataclass
class Bench:
    spark: object
    rows: int
    repeats: int
    seed: int
    quick: bool

    def race(self, repeats=None, **contenders):
        """The median time of each, run alternately."""
        results = {name: Result() for name in contenders}
        for _ in range(repeats or self.repeats):
            for name, run in contenders.items():
                result, before = results[name], shuffle_bytes(self.spark)
                started = time.perf_counter()
                result.answer = run()
                result.runs.append(time.perf_counter() - started)
                result.seconds = statistics.median(result.runs)
                time.sleep(0.2)  # Spark's metrics arrive after the job.
                result.shuffled = shuffle_bytes(self.spark) - before
        times = {name: [round(s, 1) for s in result.runs] for name, result in results.items()}
        print(f"    {times}", file=sys.stderr, flush=True)
        return results


HEADER = (
    "| work | ours, s | peer | peer, s | ratio | target | met | shuffle MB, ours / peer |\n"
    "|---|---:|---|---:|---:|---|---|---:|"
)


def show(work, results, peer, at_least=None, at_most=None):
    """A speed-up over the peer, or with `at_most` our time as a multiple of the peer's."""
    ours, theirs = results["ours"], results[peer]
    if at_most:
        ratio = ours.seconds / theirs.seconds
        verdict = (
            f"{ratio:.2f}x the time | at most {at_most}x | {'yes' if ratio <= at_most else 'no'}"
        )
    else:
        ratio = theirs.seconds / ours.seconds
        goal = f"{at_least}x | {'yes' if ratio >= at_least else 'no'}" if at_least else "- | -"
        verdict = f"{ratio:.2f}x as fast | {goal}"
    shuffled = f"{ours.shuffled / 1e6:.1f} / {theirs.shuffled / 1e6:.1f}"
    shuffled = shuffled if ours.shuffled or theirs.shuffled else "-"
    print(
        f"| {work} | {ours.seconds:.1f} | {peer} | {theirs.seconds:.1f} | {verdict} | {shuffled} |",
        flush=True,
    )
