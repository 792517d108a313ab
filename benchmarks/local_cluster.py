"""A Ray cluster for tests and benchmarks, which listens on loopback and contacts nothing else."""

import contextlib
import os
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # The head would still report that reports are off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # It would ask for a route to the outside.
    "RAY_worker_niceness": "0",  # At 15, workers starve beside other tests.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "JAX_PLATFORMS": "cpu",
}


class LocalCluster(NamedTuple):
    address: str
    environment: dict[str, str]
    """What a driver needs to join it."""
    head: psutil.Process
    home: Path
    """Of its workers."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[LocalCluster]:
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # Sockets need short paths.
        # Without this file, the head asks the clouds' metadata servers where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        own = {"HOME": home, "RAY_TMPDIR": home, "XDG_CACHE_HOME": home}
        flags = {
            "node-ip-address": "127.0.0.1",
            "port": (port := free_port()),
            "ray-client-server-port": free_port(),
            "dashboard-port": free_port(),
            "dashboard-agent-listen-port": 0,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "include-dashboard": False,
            "num-cpus": workers,
            "num-gpus": 0,
            "resources": '{"TPU": 0}',  # On a TPU, it would ask the metadata server which.
            "memory": workers * 4 * 10**9,
            "object-store-memory": 200 * 10**6,
            "temp-dir": home,
        }
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        command += ["--no-monitor", "--disable-usage-stats"]
        command += [f"--{name}={value}" for name, value in flags.items()]
        environment = os.environ | _QUIET | token | own | {"PYTHONUNBUFFERED": "1"}
        for _ in range(3):  # On a busy machine, a node may miss Ray's limit of 30 seconds.
            with (log := Path(home, "start.log")).open("w") as output:
                head = psutil.Popen(
                    command, env=environment, cwd=home, stdout=output, stderr=output
                )
            try:
                while head.poll() is None and "Ray runtime started" not in log.read_text():
                    time.sleep(0.2)
                if head.poll() is None:
                    yield LocalCluster(f"127.0.0.1:{port}", token, head, Path(home))
                    return
            finally:
                _stop(head)
        raise RuntimeError(log.read_text())


def _stop(head: psutil.Process) -> None:
    family = [head, *head.children(recursive=True)] if head.is_running() else []
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(family, 10)
