"""JAX's persistent cache, so that a second start compiles nothing."""

import os
import sys

from dgcn_jax.storage.files import cache_folder

MOST_BYTES = 2 << 30


def own_folder() -> str:
    return str(cache_folder() / "compiled")


def keep_compilations() -> None:
    """Unless the user has chosen a folder. It does not import JAX, so that help need not wait."""
    jax = sys.modules.get("jax")
    chosen = jax and jax.config.values["jax_compilation_cache_dir"]
    if chosen or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    settings = {
        "jax_compilation_cache_dir": own_folder(),
        "jax_compilation_cache_max_size": MOST_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        if name.upper() in os.environ:
            continue
        if jax:
            jax.config.update(name, value)
        else:
            os.environ[name.upper()] = str(value)
