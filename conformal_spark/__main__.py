import sys

from conformal_spark.cli import main

sys.exit(main())
