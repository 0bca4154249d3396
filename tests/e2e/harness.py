"""Processes, ports and documents for the end-to-end tests. Every server binds to loopback."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark
from pyspark import cloudpickle

from tests.support import stored

ROOT = Path(__file__).parents[2]
BIN = ROOT / ".venv/bin"
SPARK_HOME = Path(pyspark.__file__).parent
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def environment(*first_on_path, **extra):
    """This process's environment, without what its own Spark session put there."""
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("PYSPARK", "SPARK", "PYTHONPATH"))
    }
    path = os.pathsep.join([*map(str, first_on_path), os.environ["PATH"]])
    return (
        inherited
        | {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1"}
        | {k: str(v) for k, v in extra.items()}
    )


def call(*command, cwd, env=None, code=0):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=env or environment(BIN),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )
    assert done.returncode == code, done.stdout[-6000:]
    return done.stdout


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def background(*command, log, env):
    with open(log, "w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=log.parent,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        kill(process)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, log):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, log.read_text()[-6000:]
        time.sleep(0.2)


def code_blocks(document, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / document).read_text(), re.DOTALL)


def rows_of(out, table, run_id):
    rows = stored(out, table).query("conformal_run == @run_id").drop(columns="conformal_run")
    return sorted(map(repr, rows.to_numpy().tolist()))


def save_switchable_model(path, switches):
    """Predicts 2x. While the file `raise` or `hang` exists in `switches`, it does that instead."""
    switches = str(switches)

    class Switchable:
        def predict(self, rows):
            if os.path.exists(f"{switches}/raise"):
                raise RuntimeError("the model broke")
            while os.path.exists(f"{switches}/hang"):
                Path(f"{switches}/hanging-{os.getpid()}").touch()
                time.sleep(0.1)
            return 2 * rows["x"]

    path.write_bytes(cloudpickle.dumps(Switchable()))
    return {"model": str(path), "features": ["x"]}
