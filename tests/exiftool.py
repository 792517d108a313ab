"""ExifTool, which writes and reads metadata independently of our code."""

import json
import shutil
import subprocess

import pytest

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
FACES = (
    "-XMP-mwg-rs:RegionInfo={AppliedToDimensions={W=8,H=8,Unit=pixel},RegionList=["
    "{Area={X=0.5,Y=0.4,W=0.2,H=0.3,Unit=normalized},Name=Jane Okafor,Type=Face},"
    "{Area={X=0.1,Y=0.1,W=0.1,H=0.1,Unit=normalized},Name=Centre,Type=Focus}]}"
)


def exiftool(*words):
    command = ["exiftool", "-q", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_tags(*words):
    exiftool("-overwrite_original", *words)


def tags(path):
    """All of its XMP, and any warning about that."""
    found = json.loads(exiftool("-json", "-struct", "-validate", "-warning", "-XMP:all", path))[0]
    return {name: value for name, value in found.items() if name != "SourceFile"}
