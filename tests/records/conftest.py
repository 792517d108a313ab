import logging

import pytest

from dgcn_jax.captioning.loop import PhotoReader
from tests.records.archive import read_subjects


@pytest.fixture(autouse=True)
def archive(tmp_path, tmp_path_factory, monkeypatch, caplog):
    """An empty working folder, for a user with no history."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setattr(PhotoReader, "inputs", read_subjects)
    monkeypatch.setattr(logging.getLogger("dgcn_jax"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("dgcn_jax"), "propagate", False)
    caplog.set_level(logging.INFO, "dgcn_jax")
