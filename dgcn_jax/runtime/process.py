"""Our settings of the whole process: telemetry, JAX's compile cache and the allocator."""

import ctypes
import os
import platform
import sys

from dgcn_jax.storage.files import cache_folder

OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime's device id, event store and uploads.
    "HF_HUB_DISABLE_TELEMETRY": "1",  # The hub's user agent, and Xet's reports of transfers.
    "GCSFS_NO_TELEMETRY": "1",  # Its probe of the machine, and its tags on requests.
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",  # The TPU runtime's, which JAX would turn on.
    "RAY_USAGE_STATS_ENABLED": "0",  # What Ray Data would note of our jobs, for the head to report.
}
CORES_VARIABLE = "PJRT_NPROC"
"""XLA's own, for the size of its thread pools."""
COMPILE_CACHE_BYTES = 2 << 30
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
MOST_CORES = 8
"""With more, threads could queue for the one arena."""


def disable_telemetry() -> None:
    """Of our dependencies. Most read their setting once, as they are imported."""
    os.environ.update(OPT_OUTS)
    if hub := sys.modules.get("huggingface_hub.constants"):
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True


def cores() -> int:
    """Those that this process is to keep busy."""
    if (given := os.environ.get(CORES_VARIABLE, "")).isdecimal() and int(given):
        return int(given)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def compile_cache_folder() -> str:
    return str(cache_folder() / "compiled")


def keep_compilations() -> None:
    """So that a second start compiles nothing. It imports no JAX, so that help need not wait."""
    jax = sys.modules.get("jax")
    chosen = jax and jax.config.values["jax_compilation_cache_dir"]
    if chosen or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    settings = {
        "jax_compilation_cache_dir": compile_cache_folder(),
        "jax_compilation_cache_max_size": COMPILE_CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        if name.upper() in os.environ:
            continue
        if jax:
            jax.config.update(name, value)
        else:
            os.environ[name.upper()] = str(value)


def keep_freed_memory() -> None:
    """It speeds up training on a CPU. Call it before JAX is imported.

    XLA frees its scratch memory after each step. By default that goes back to the system, which
    then has to clear every page of it again.
    """
    if platform.libc_ver()[0] == "glibc" and (os.cpu_count() or 1) <= MOST_CORES:
        for setting, value in {M_ARENA_MAX: 1, M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}.items():
            ctypes.CDLL(None).mallopt(setting, value)
