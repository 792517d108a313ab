import re
import subprocess
import sys
import tomllib

import pytest
from jax._src.hardware_utils import _TPU_PCI_DEVICE_IDS
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.installing import ROOT, Environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(30)))
TPU_8 = ("0x007c", "0x0083")
"""As JAX 0.12 lists them."""


def test_run_sh_knows_the_tpus_that_jax_does():
    pattern = re.search(r"'(\^PCI_ID=.*?)'", (ROOT / "run.sh").read_text())[1]
    public = [code for code, kind in _TPU_PCI_DEVICE_IDS.items() if kind.name != "plc"]
    for code in (*public, *TPU_8):
        assert re.match(pattern, f"PCI_ID=1AE0:{code[2:].upper()}"), code
    assert not re.match(pattern, "PCI_ID=1AE0:0042")  # Google's network card.


def test_run_sh_names_the_declared_pythons():
    assert f"needs Python {PYTHONS[0]} to {PYTHONS[-1]}." in (ROOT / "run.sh").read_text()


def test_no_dependency_is_open_to_its_next_breaking_release():
    needed = map(Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["cpu"]])
    by_date = {"gcsfs", "regex"}
    assert {one.name for one in needed if "9999" in one.specifier} == by_date


@pytest.mark.slow
def test_installed_without_the_pins_it_is_whole_and_trains(tmp_path):
    environment = Environment(tmp_path, sys.executable)
    environment.install(environment.source)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/dgcn_jax")
    for folder, built in (("dgcn_jax", installed), ("configs", installed / "configs")):
        source = environment.source / folder
        files = [file.relative_to(source) for file in source.rglob("[!.]*") if file.is_file()]
        assert [file for file in files if not (built / file).is_file()] == []
    environment.assert_trains()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "system", "resolves"),
    [
        (PYTHONS[-1], "x86_64-manylinux_2_31", True),
        (PYTHONS[0], "aarch64-apple-darwin", True),
        (PYTHONS[0], "x86_64-pc-windows-msvc", False),
    ],
)
def test_the_dependencies_resolve_only_where_they_work(python, system, resolves):
    command = [sys.executable, "-m", "uv", "pip", "compile", ROOT / "pyproject.toml"]
    command += [f"--python-version={python}", f"--python-platform={system}"]
    command += ["--only-binary=:all:", "--no-binary=promise", "--no-python-downloads"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode == 0) == resolves, done.stderr
    assert resolves or "array-record" in done.stderr
