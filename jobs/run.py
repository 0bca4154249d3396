"""spark-submit entry point. It takes the options of `conformal-spark run`."""

import sys

from conformal_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
