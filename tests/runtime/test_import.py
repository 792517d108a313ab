"""Importing any of the package changes nothing in the host process but the telemetry switches."""

import subprocess
import sys

PROGRAM = """
import importlib, logging, os, pkgutil, signal, sys, threading, warnings
from dgcn_jax.runtime.telemetry import OPT_OUTS

# What the libraries do as they are imported is theirs.
import flax.nnx, jax, jraph, matplotlib.figure, nltk, optax, orbax.checkpoint, tensorboardX
import huggingface_hub.errors, ml_collections, pyarrow, requests, scipy.sparse, scipy.special
from PIL import Image, ImageFile

def state():
    loggers = [logging.getLogger(name) for name in ("", "absl", "gcsfs", "dgcn_jax", "PIL")]
    return {
        "environment": {k: v for k, v in os.environ.items() if k not in OPT_OUTS},
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, sys.stdout),
        "signals": [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)],
        "loggers": [(x.level, x.propagate, [*x.handlers], [*x.filters]) for x in loggers],
        "path": [*sys.path],
        "jax": dict(jax.config.values),
        "matplotlib": dict(matplotlib.rcParams.find_all("^(?!backend$)")),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN),
        "warnings": [*warnings.filters],
        "threads": threading.active_count(),
    }

before = state()
import dgcn_jax
names = [one.name for one in pkgutil.walk_packages(dgcn_jax.__path__, "dgcn_jax.")]
for name in names:
    if name != "dgcn_jax.__main__":
        importlib.import_module(name)
print(len(names) > 100, *(key for key, value in state().items() if value != before[key]))
"""


def test_importing_every_module_changes_nothing_in_the_process():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["True"]
