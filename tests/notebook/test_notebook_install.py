"""The notebook's first cell, among the versions that googlecolab/backend-info lists."""

import importlib.metadata
import json
import shlex
import subprocess
import sys
import tomllib
import types
from pathlib import Path
from unittest import mock

import pytest
from packaging.requirements import Requirement

from tests.installing import ROOT, Environment

COMMON = "matplotlib==3.10.0 flax==0.11.2 scipy==1.16.3"
RUNTIMES = {
    "cuda": (
        "3.12",
        "jax==0.7.2 jaxlib==0.7.2 jax-cuda12-plugin==0.7.2 numpy==2.0.2 pillow==11.3.0",
    ),
    "cuda13": (
        "3.13",
        "jax==0.11.1 jaxlib==0.11.1 jax-cuda13-plugin==0.11.1 numpy==2.1.3 pillow==11.3.0",
    ),
    "tpu": ("3.13", "jax==0.11.2 jaxlib==0.11.2 libtpu==0.0.50 numpy==2.1.3 pillow==13.0.0"),
}
"""By the extra that each needs: its Python, and its packages."""


def pins(extra):
    return f"{RUNTIMES[extra][1]} {COMMON}".split()


def installs(installed, source=ROOT):
    """What the first cell gives to pip. It fails if it imports JAX."""
    cells = json.loads((ROOT / "notebooks/quickstart.ipynb").read_bytes())["cells"]
    first = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    code, _, command = first.partition("%pip install --quiet")
    pairs = (pin.split("==") for pin in installed)
    packages = [types.SimpleNamespace(name=name, version=version) for name, version in pairs]
    modules = {"google": mock.Mock(), "google.colab": mock.Mock(), "jax": None, "dgcn_jax": None}
    with (
        mock.patch.dict(sys.modules, modules),
        mock.patch.object(importlib.metadata, "distributions", lambda: packages),
    ):
        exec(code, names := {})
    return shlex.split(command.format(**names | {"SOURCE": source.as_uri()}))


@pytest.mark.parametrize("extra", RUNTIMES)
def test_it_takes_the_runtimes_extra_and_keeps_only_what_is_imported(extra):
    ours, *kept = map(Requirement, installs(pins(extra)))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert ours.extras == {extra} <= project["optional-dependencies"].keys()
    assert {one.name for one in kept} == {"numpy", "pillow", "matplotlib"}
    assert set(map(str, kept)) <= set(pins(extra))


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.12", "3.13"])
def test_installed_over_colabs_packages_it_trains(python, tmp_path):
    """On the processor: the accelerator's plugin is left out, and the next test resolves it."""
    if subprocess.run([sys.executable, "-m", "uv", "python", "find", python]).returncode:
        pytest.skip(f"Python {python} is not installed")
    lines = Path(__file__).with_name("colab-pins.txt").read_text().splitlines()
    header, *rows = (line.split() for line in lines if not line.startswith("#"))
    column = header.index(python)
    installed = [f"{row[0]}=={row[column]}" for row in rows if row[column] != "-"]
    environment = Environment(tmp_path, python)
    environment.install("--no-deps", *installed)
    environment.install(*(pin for pin in installed if pin.startswith("tensorflow==")))  # Its needs.
    environment.install(*installs(installed, environment.source))
    environment.assert_trains()


@pytest.mark.slow
@pytest.mark.parametrize("extra", RUNTIMES)
def test_it_resolves_with_a_plugin_of_jaxs_own_version(extra, tmp_path):
    # uv prefers the versions in its output file, as pip does those that are installed.
    (chosen := tmp_path / "installed.txt").write_text("\n".join(pins(extra)))
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", f"--output-file={chosen}"]
    command += [f"--python-version={RUNTIMES[extra][0]}", "--python-platform=x86_64-manylinux_2_35"]
    command += ["--no-python-downloads"]
    done = subprocess.run(
        command, input="\n".join(installs(pins(extra))), capture_output=True, text=True
    )
    if "libtpu was not found in the package registry" in done.stderr:
        pytest.skip("This package index does not serve libtpu")
    assert done.returncode == 0, done.stderr
    versions = dict(line.split("==") for line in chosen.read_text().split() if "==" in line)
    plugins = {name for name in versions if name.endswith("-plugin") or name == "libtpu"}
    assert len(plugins) == 1 and plugins <= {pin.partition("==")[0] for pin in pins(extra)}
    assert all(versions[name] == versions["jaxlib"] for name in plugins - {"libtpu"})
