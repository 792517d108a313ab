"""The archives of what releases stored, each named KIND-VERSION.tar.xz."""

import tarfile
from pathlib import Path

STORED = Path(__file__).resolve().parents[1] / "release/stored"


def archives(kind):
    return sorted(STORED.glob(f"{kind}-*"))


def pack(kind, version):
    """The current folder. An archive that exists is never made again."""
    STORED.mkdir(exist_ok=True)
    with tarfile.open(STORED / f"{kind}-{version}.tar.xz", "x:xz") as archive:
        archive.add(".")


def enter(archive, folder, monkeypatch):
    """Unpacks into `folder`, makes that the current one, and returns the archive's version."""
    with tarfile.open(archive) as stored:
        stored.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    return int(archive.name.removesuffix(".tar.xz").rpartition("-")[2])
