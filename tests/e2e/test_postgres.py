"""The exported SQL on a real PostgreSQL, which listens on a socket in a folder of its own."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from conformal_spark.export.sql import to_sql
from conformal_spark.export.sql_values import Dialect
from tests import engines

pytestmark = pytest.mark.e2e
COLUMNS = "id bigint, g text, n bigint, flag boolean, day date, " + ", ".join(
    f"{name} float8" for name in engines.SCHEMA.names[5:]
)


@pytest.fixture(scope="module")
def psql():
    # Debian keeps the server's programs off the PATH.
    places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    programs = Path(shutil.which("initdb", path=os.pathsep.join(places))).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def call(program, *arguments, text=None):
            command, pipes = [programs / program, *arguments], {"capture_output": True}
            done = subprocess.run(
                command, input=text, encoding="utf-8", cwd=home, user=user, **pipes
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        call("initdb", "-D", "data", "-U", "tester", "-E", "UTF8", "--no-locale", "--no-sync")
        options = f"-c listen_addresses='' -k {home}"
        call("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)
        try:
            client = ("-XqAt", "-v", "ON_ERROR_STOP=1", "-h", home, "-U", "tester", "postgres")
            yield lambda sql: call("psql", *client, text=f"SET client_encoding = UTF8; {sql}")
        finally:
            call("pg_ctl", "stop", "-D", "data", "-m", "immediate")


@pytest.mark.parametrize("chosen", [*engines.FIXED, {"method": "normalized", "alpha": 0.8}])
def test_postgres_gives_the_jobs_bits(spark, psql, chosen):
    calibration, new = engines.calibrated(spark, chosen, 0), engines.drawn(1, 150, True)
    as_text = [{k: v if v is None else str(v) for k, v in row.items()} for row in new.to_pylist()]
    select = to_sql(engines.exported(calibration), "New_Rows", Dialect("postgres"))
    output = psql(
        "CREATE TEMP TABLE new_rows AS SELECT *"
        f" FROM json_to_recordset($j${json.dumps(as_text)}$j$) AS given({COLUMNS});"
        f" SELECT json_agg(found) FROM ({select}) AS found;"
    )
    rows = json.loads(output, parse_int=str, parse_float=str)
    for row in rows:
        ends = [n for n in row if n.startswith(("interval_lower", "interval_upper")) and row[n]]
        row |= {"id": int(row["id"])} | {name: float(row[name]) for name in ends}
    expected = engines.of_spark(calibration.transform(engines.on_spark(spark, new)))
    assert engines.bits(rows) == expected
