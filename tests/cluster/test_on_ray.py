"""On one cluster of two workers, which have a home and a cache of their own."""

import contextlib
import csv
import functools
import importlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import dgcn_jax
from benchmarks.local_cluster import local_cluster
from dgcn_jax import DgcnError, Facts
from dgcn_jax.captioning import workers
from dgcn_jax.cluster.connection import connect
from dgcn_jax.cluster.nodes import live_nodes, on_each
from dgcn_jax.cluster.pool import PARTS_PER_WORKER, spread

pytestmark = pytest.mark.slow
PHOTOS = 640


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.environment.items():
            patch.setenv(name, value)
        connect(cluster.address)
        yield cluster
        sys.modules["ray"].shutdown()


def start(*flags):
    command = [sys.executable, "-m", "dgcn_jax", *map(str, flags)]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def rows(file):
    return file.read_text().count("\n") - 1 if file.exists() else 0


def pause_above(driver, file, count):
    """The workers then finish no more than the parts that are under way."""
    while rows(file) <= count:
        assert driver.poll() is None, driver.communicate()
        time.sleep(0.02)
    driver.suspend()


def pool_of(cluster):
    found = []
    for process in cluster.head.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * ("_Worker" in " ".join(process.cmdline()))
    return found


def test_the_file_is_one_processs_though_a_worker_and_then_the_command_are_killed(
    cluster, dgcn, tiny_smolvlm, picture, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for n in range(PHOTOS):
        picture(60, 40, n).save(f"photos/{n:03}.png")
    Path("photos/007.png").write_bytes(b"no photo")
    Path("facts.csv").write_text("image,place\n003.png,Bergen\n")
    flags = ["caption", "photos", "--base", tiny_smolvlm, "--max-words=3", "--n-best=2"]
    flags += ["--facts=facts.csv", "--template={caption} {place}."]
    dgcn(*flags, "--output=one.csv")
    flags += [f"--ray={cluster.address}", f"--output={(file := Path('two.csv'))}"]

    driver = start(*flags)
    try:
        pause_above(driver, file, 0)
        pool_of(cluster)[0].kill()
        beyond = rows(file) + (2 * PARTS_PER_WORKER + 2) * 32
        driver.resume()
        pause_above(driver, file, beyond)
    finally:
        driver.kill()
    out, err = driver.communicate()
    assert not out and "Starting 2 Ray workers" in err and "Lost a Ray worker" in err
    assert "Skipped 007.png" in err and "Traceback" not in err and "ray" not in err.split()
    assert (done := rows(file)) < PHOTOS - 1

    assert f"Kept the captions that {done} images had" in dgcn(*flags).err
    one, two = (list(csv.DictReader(x.read_text().splitlines())) for x in (Path("one.csv"), file))
    confidences = ([float(row.pop("confidence")) for row in table] for table in (one, two))
    assert next(confidences) == pytest.approx(next(confidences), abs=1e-3)
    assert one == two and "Bergen" in two[3]["caption"]
    assert len({row["caption"] for row in two}) > 10


def test_a_data_set_is_one_processs_and_a_trained_model_captions_alike(
    cluster, photo_run, tiny, picture, tmp_path
):
    photos = shutil.copytree(photo_run / "photos", tmp_path / "photos")
    (photos / "3.png").write_bytes(b"no photo")
    extractor = {"extractor": "resnet50", "weights": tiny["resnet50"], "input_size": 64, "grid": 2}
    for name, ray in {"one": None, "two": cluster.address}.items():
        out = tmp_path / name
        dgcn_jax.prepare(photo_run / "captions.jsonl", out, images=photos, ray=ray, **extractor)
    one, two = (
        {file.relative_to(out): file.read_bytes() for file in out.rglob("*") if file.is_file()}
        for out in (tmp_path / "one", tmp_path / "two")
    )
    assert one == two and b"3.png" in two[Path("skipped.csv")]

    images = [photos / "0.png", photos / "3.png", picture(50, 50), b"no photo"]
    facts = [Facts(place="Bergen"), None, None, None]

    def described(ray):
        captioner = dgcn_jax.Captioner.load(photo_run / "run", ray=ray).using(beam=2, prefix="it")
        found = captioner.stream(images, 2, facts=facts)
        return [str(one) if isinstance(one, DgcnError) else one for one in found]

    assert (found := described(cluster.address)) == described(None)
    assert "Bergen" in found[0].caption and found[2].copied is not None
    assert {"model.json", "config.json"} <= {x.name for x in cluster.home.glob("*/sent/*/*")}


def test_a_model_that_reads_facts_gets_each_photos_own():
    class Reader:
        def inputs(self, images):
            return images

        def describe(self, images, count):
            return ((key, regions.facts.place) for key, regions in images)

    items = [(dgcn_jax.Regions(None), Facts(place=place)) for place in ("Oslo", "", "Bergen")]
    recipe = workers._Recipe([], None, None, False, None, [], 1)
    assert recipe._describe(Reader(), Reader(), items) == ["Oslo", "", "Bergen"]


def test_a_worker_loads_once_and_the_driver_reads_only_a_little_ahead(cluster):
    def load():
        loaded = os.getpid(), time.time(), os.environ["PJRT_NPROC"]
        return lambda items: [(n, loaded) for (n,) in items]

    taken, loads = [], set()
    items = (taken.append(n) or (n, (n,)) for n in range(101))
    for n, (key, (result, loaded)) in enumerate(spread(load, items, 2)):
        assert n == key == result and len(taken) <= n + 2 * PARTS_PER_WORKER * 2
        loads.add(loaded)
    assert n == 100 and len(loads) == len({pid for pid, _, _ in loads})
    assert {cores for _, _, cores in loads} == {"1"}


def test_a_worker_that_cannot_see_the_photos_is_named(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jpg").write_text("only the driver's")
    with pytest.raises(DgcnError, match=f"on {socket.gethostname()} cannot read .*the same path"):
        list(spread(lambda: list, [(0, (Path("/proc/self/cwd/a.jpg"),))], 1))


def test_workers_that_keep_dying_end_the_command(cluster):
    with pytest.raises(DgcnError, match="keep dying"):
        list(spread(functools.partial(os._exit, 1), [(0, (0,))], 1))


def test_a_node_that_lacks_a_package_is_named(cluster, tmp_path, monkeypatch, capfd):
    (tmp_path / "only_here.py").write_text("def version(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DgcnError, match="failed: [^\n]*No module named 'only_here'. Install"):
        on_each(live_nodes(), importlib.import_module("only_here").version)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("listens", [False, True])
def test_a_cluster_that_does_not_answer_is_one_line_and_soon(listens, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, "-m", "dgcn_jax", "caption", tmp_path, "--ray", address]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=35)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1), ended.stderr
    assert f"at {address} does not answer" in ended.stderr
