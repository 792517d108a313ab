"""Joins a running Ray cluster: quietly, and with a quick answer if there is none."""

import contextlib
import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterator

from dgcn_jax.errors import DgcnError

_SETTINGS = {
    # Ray would find this machine's address by opening a socket to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # Of the first connection. Twenty take minutes.
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_gcs_rpc_server_connect_timeout_s": "3",
    "RAY_gcs_server_request_timeout_seconds": "10",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
"""Ray reads them as it is imported, or as it connects."""
_joined = {"auto"}
"""The addresses that stand for the cluster that this process is on."""


def connect(address: str) -> None:
    """It lasts as long as the process. A connection that the caller has made is used as it is."""
    if not importlib.util.find_spec("ray"):
        raise DgcnError("`ray` needs Ray. Install dgcn_jax[ray] on every node of the cluster.")
    # A worker may need this machine's GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    named = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
    if not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", str(named)):
        raise DgcnError(
            f"`ray` is {named!r}, and must be auto, or the HOST:PORT that `ray start --head` "
            "printed. Ray Data does not work through ray://."
        )
    with contextlib.ExitStack() as afterwards:
        for name in _SETTINGS.keys() - os.environ.keys():
            os.environ[name] = _SETTINGS[name]
            afterwards.callback(os.environ.pop, name)
        import ray

        if not ray.is_initialized():
            _join(named)
        elif named not in (*_joined, joined := ray.get_runtime_context().gcs_address):
            raise DgcnError(f"This process is on the Ray cluster at {joined}. Give `ray=auto`.")


def _join(address: str) -> None:
    import ray

    # Ray prints the news of a lost worker to standard output, and has no other switch for that.
    ray._private.worker._worker_logs_enabled = False
    try:
        with _silence():
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except Exception as error:
        raise DgcnError(_refusal(address, error)) from None
    _joined.intersection_update({"auto"})
    _joined.add(address)

    import ray.data

    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":  # Its log files stay.
            handler.setLevel(logging.CRITICAL)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Until it is connected, Ray's core writes its log to the terminal."""
    sys.stdout.flush()
    with contextlib.ExitStack() as afterwards:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        afterwards.callback(os.close, nowhere)
        for stream in (1, 2):
            afterwards.callback(os.close, kept := os.dup(stream))
            afterwards.callback(os.dup2, kept, stream)
            os.dup2(nowhere, stream)
        yield


def _refusal(address: str, error: Exception) -> str:
    cluster = "The Ray cluster" + f" at {address}" * (address != "auto")
    if type(error) is not ConnectionError:  # Such as a missing token, or another version of Ray.
        return f"{cluster} cannot be joined: {' '.join(str(error).split()):.500}"
    if "No node info" in str(error.__cause__):
        return (
            f"{cluster} has no node on this machine. Run the command on one of its nodes, or "
            f"first join it with `ray start --address={address} --num-cpus=0`."
        )
    return f"{cluster} does not answer. Start one with `ray start --head`, and give its address."
