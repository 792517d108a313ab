import contextlib
import errno
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orbax.checkpoint as ocp
import psutil
import pytest

from dgcn_jax.data.shards import ShardReader, ShardWriter
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.files import Workdir
from dgcn_jax.training.checkpoints import Checkpoints, Progress
from dgcn_jax.values import PhaseId, Regions

ROWS = 100


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    writer = ShardWriter(tmp_path_factory.mktemp("features"), shard_images=2)
    for row in range(ROWS):
        writer.add(str(row), "", Regions(np.full((1, 4), row)))
    writer.finish()
    return writer.folder


@contextlib.contextmanager
def open_files(limit):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_the_shards_take_a_share_of_the_open_files(shards, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (80, 80))
    reader, rows = ShardReader(shards, 4, (), {}), np.random.default_rng(0).permutation(ROWS)
    with ThreadPoolExecutor(4) as pool:
        records = pool.map(reader.read, rows[:, None])
        assert [one.features[0, 0] for (one,) in records] == list(rows)
    assert sum(str(shards.resolve()) in file.path for file in psutil.Process().open_files()) == 20


def test_a_shard_that_cannot_be_opened_is_not_called_damaged(shards):
    reader = ShardReader(shards, 4, (), {})
    with pytest.raises(DgcnError, match=r"read: Too many open files\..*ulimit -n"), open_files(3):
        reader.read([0])
    assert reader.read([0])[0].features.shape == (1, 4)


def test_a_checkpoint_names_the_systems_cause(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ValueError(f"RESOURCE_EXHAUSTED: Failed to open [{os.strerror(errno.EMFILE)}]")

    checkpoints, tree = Checkpoints(Workdir(tmp_path), PhaseId("cross-entropy")), {"a": np.ones(2)}
    checkpoints.save(tree, Progress(1))
    checkpoints.wait()
    for method in ("save", "restore"):
        monkeypatch.setattr(ocp.CheckpointManager, method, fail)
    checkpoints.save(tree, Progress(2))
    with pytest.raises(DgcnError, match=r"save step 2 .*Too many open files\. .*ulimit -n"):
        checkpoints.wait()
    with pytest.raises(DgcnError, match="cannot be read: Too many open files"):
        checkpoints.restore(tree)
