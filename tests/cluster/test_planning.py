"""What needs no cluster."""

import importlib.util

import pytest

from dgcn_jax import DgcnError
from dgcn_jax.cluster import folders
from dgcn_jax.cluster.nodes import Node, plan_for


def nodes(*sizes):
    return [Node(str(n), "", cpus, gpus, gb * 1e9) for n, (cpus, gpus, gb) in enumerate(sizes)]


@pytest.mark.parametrize(
    ("sizes", "used", "workers", "cpus", "gpus"),
    [
        ([(2, 0, 16)], "0", 2, 1, 0),
        ([(8, 0, 13)], "0", 2, 4, 0),
        ([(0, 0, 64), (16, 0, 40), (16, 0, 40), (4, 0, 3)], "12", 16, 2, 0),
        ([(64, 0, 256), (16, 4, 64), (8, 1, 32)], "12", 5, 4, 1),
    ],
)
def test_workers_fit_the_cores_memory_and_gpus(sizes, used, workers, cpus, gpus):
    plan = plan_for(nodes(*sizes))
    assert ("".join(node.id for node in plan.nodes), *plan[1:]) == (used, workers, cpus, gpus)


def test_a_cluster_with_no_room_is_refused():
    with pytest.raises(DgcnError, match="a CPU and 4 GB"):
        plan_for(nodes((0, 0, 64), (8, 0, 3)))


def test_two_nodes_that_share_a_disk_get_one_whole_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "a").write_bytes(b"abcd")
    folder = folders.SentFolder.of(tmp_path, ["a"])
    for start, chunk in [(0, b"ab"), (0, b"ab"), (2, b"cd"), (2, b"cd")]:
        folders._write(folder, "a", start, chunk)
    assert not folder.copy.exists()
    folders._finish(folder)
    folders._finish(folder)
    assert (folder.copy / "a").read_bytes() == b"abcd"
    assert list(folder.copy.parent.iterdir()) == [folder.copy]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ray", "local"], "--ray is 'local', and must be auto, or the HOST:PORT"),
        (["--ray", "ray://127.0.0.1:10001"], "does not work through ray://"),
        (["--ray", ""], "--ray is ''"),
        (["--ray", "auto", "--explain", "figures"], "Leave out --ray"),
    ],
)
def test_what_cannot_run_on_a_cluster_is_refused(dgcn, tmp_path, flags, message):
    assert message in dgcn("caption", tmp_path, *flags, fails=True).err


def test_without_ray_both_commands_name_the_extra(dgcn, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x, *y: x != "ray" and find(x, *y))
    for command in (["caption", tmp_path], ["prepare", "--captions", tmp_path, "--out", tmp_path]):
        assert "Install dgcn_jax[ray]" in dgcn(*command, "--ray=auto", fails=True).err
