"""spark-submit entry point. It takes the options of `conformal-spark calibrate`."""

import sys

from conformal_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
