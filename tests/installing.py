"""The built package in a new environment, outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.tiny import TINY_FLAGS

ROOT = Path(__file__).parents[1]
TRAINING = [
    "--config=dual_gcn",
    "--config.data.words=subwords",
    "--config.data.scenes=40",
    "--config.train.epochs=1",
    "--config.curriculum.schedule=none",
    "--config.self_critical.epochs=0",
]


class Environment:
    def __init__(self, folder, python):
        self._folder, self.source = folder, folder / "source"
        for name in ("dgcn_jax", "configs"):  # A copy, since a build leaves files in its source.
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, self.source / name, ignore=ignore)
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, self.source)
        self._uv("venv", f"--python={python}", "--no-python-downloads", "venv")

    def _run(self, *command):
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def _uv(self, *arguments):
        self._run(sys.executable, "-m", "uv", *arguments)

    def install(self, *arguments):
        """Like pip, it keeps whatever is installed and still fits."""
        self._uv("pip", "install", "--python=venv", *arguments)

    def assert_trains(self):
        self._run("venv/bin/dgcn", "train", *TRAINING, *TINY_FLAGS, "--workdir=run")
        assert "CIDEr" in json.loads((self._folder / "run/results.json").read_text())["val"]
