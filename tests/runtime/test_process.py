"""What importing the package does to the process of whoever imports it."""

import os
import subprocess
import sys

from dgcn_jax.runtime.process import OPT_OUTS

IMPORT_ALL = """
import csv, gc, importlib, logging, os, pkgutil, signal, sys, threading
import jax, orbax.checkpoint
from PIL import Image, ImageFile, PngImagePlugin

def state():
    loggers = map(logging.getLogger, ("", "dgcn_jax", "absl", "gcsfs"))
    return {
        **os.environ,
        **jax.config.values,
        "logging": [(x.level, x.propagate, [*x.handlers], [*x.filters]) for x in loggers],
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "pillow": (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, "HEIF" in Image.OPEN),
        "truncated": ImageFile.LOAD_TRUNCATED_IMAGES,
        "sys": ([*sys.path], sys.stdout, sys.excepthook, sys.unraisablehook),
        "others": (gc.get_threshold(), csv.field_size_limit(), threading.active_count()),
    }

before = state()
import dgcn_jax
for module in pkgutil.walk_packages(dgcn_jax.__path__, "dgcn_jax."):
    importlib.import_module(module.name)
after = state()
print(*(name for name in after if after[name] != before.get(name)))
"""


def test_importing_every_module_sets_only_the_telemetry_switches(tmp_path):
    unset = (*OPT_OUTS, "JAX_COMPILATION_", "JAX_PERSISTENT_", "XDG_")
    env = {name: x for name, x in os.environ.items() if not name.startswith(unset)}
    command = [sys.executable, "-c", IMPORT_ALL]
    printed = subprocess.check_output(command, env=env | {"HOME": str(tmp_path)}, text=True)
    assert set(printed.split()) == set(OPT_OUTS)
    assert not list(tmp_path.rglob("*dgcn*"))
