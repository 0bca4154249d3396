"""spark-submit entry point. It takes the options of `conformal-spark evaluate`."""

import sys

from conformal_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
