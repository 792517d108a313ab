import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """The programs that tests start inherit these settings, as do pytest's own workers."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jax")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    state = os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="state")
    config.add_cleanup(lambda: shutil.rmtree(state, ignore_errors=True))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # A GPU would round products, and give its memory to the first process.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if config.option.markexpr == "not slow":  # Tiny steps take far longer to optimise than to run.
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # Only now, since they import JAX, which reads those settings once.
    for name in ("cloud", "command", "extractor", "metric", "smolvlm", "training"):
        config.pluginmanager.import_plugin(f"tests.{name}_fixtures")


@pytest.fixture(scope="session")
def real_data():
    """The folder with flickr8k/, coco/ and bottom-up/, which the repository does not hold."""
    if not os.environ.get("DGCN_TEST_DATA"):
        pytest.skip("DGCN_TEST_DATA does not name a folder of real data")
    return Path(os.environ["DGCN_TEST_DATA"]).resolve()
