"""python -m benchmarks [--quick] [CASE ...]: the product and its peers, in one run."""

import argparse

from benchmarks import calibration, data, scoring, serving, whole_job
from benchmarks.timing import HEADER, Bench
from conformal_spark.spark.session import start_session

CASES = [
    *(calibration.alphas, calibration.skewed, calibration.coded, calibration.marginal),
    *(calibration.flights, calibration.zipf, calibration.giant, calibration.even),
    *(scoring.narrow, scoring.wide, scoring.model, scoring.lightgbm, scoring.cqr),
    *(scoring.evaluate, serving.predictor, whole_job.large, whole_job.small),
]

parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("cases", nargs="*", help=", ".join(case.__name__ for case in CASES))
parser.add_argument("--quick", action="store_true", help="1M rows, once: a check, not a figure")
parser.add_argument("--rows", type=int, default=40_000_000)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--seed", type=int, default=200)
options = parser.parse_args()
if unknown := set(options.cases) - {case.__name__ for case in CASES}:
    parser.error(f"unknown case: {', '.join(unknown)}")
if options.quick:
    options.rows, options.repeats = 1_000_000, 1

data.FOLDER.mkdir(exist_ok=True)
bench = Bench(start_session({}), options.rows, options.repeats, options.seed, options.quick)
caveat = " The targets are for 40 million rows, and a warm JVM." if bench.quick else ""
print(
    f"{bench.rows:,} rows unless stated; median of {bench.repeats}.{caveat}\n\n{HEADER}", flush=True
)
for case in CASES:
    if case.__name__ in options.cases or not options.cases:
        case(bench)
