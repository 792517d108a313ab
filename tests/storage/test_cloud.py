import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage import cloud
from dgcn_jax.storage.cloud import is_remote, local_copy, mirrored

DATA = {
    "dataset.json": b"{}",
    "features/shard-0": b"features",
    "features/index-0.safetensors": b"index",
    "photos/a b#1?[é]*%41.jpg": b"photo",
    "tables/empty": b"",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def read(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def store(storage, prefix, files):
    for name, content in files.items():
        storage.put(prefix + name, content)


def visible(storage, prefix):
    return {name: content for name, content in storage.files(prefix).items() if name != ".owner"}


def fetched(storage):
    return sorted(name for action, name in storage.log if action == "get" and ".owner" not in name)


def checkpoint(step, run="a"):
    names = ("_METADATA", "arrays/.zarray", f"arrays/d/{run}")
    return {f"checkpoints/train/{step}/{name}": f"{step}{run}".encode() for name in names}


def states_while(storage, action):
    """Every state of the bucket that a kill during `action` could leave."""
    states = []
    storage.refuse = lambda verb, _: states.append(dict(storage.objects)) if verb != "get" else None
    action()
    storage.refuse = lambda *_: None
    return [*states, dict(storage.objects)]


def test_local_locations_are_used_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert is_remote("gs://b/data") and not is_remote("data/gs://b")
    assert local_copy("~/data") == tmp_path / "data"
    with mirrored("~/run") as (path, publish):
        publish()
    assert path == tmp_path / "run" and not any(tmp_path.iterdir())


def test_a_folder_is_copied_once_and_then_only_its_changes(bucket, storage):
    files = DATA | {f"photos/{number}.jpg": b"x" for number in range(30)}
    store(storage, "data/", files | {"": b"", "photos/": b"", "tables/../../outside": b"x"})
    storage.put("data-2/other", b"x")
    folder = local_copy(f"{bucket}/data")
    assert read(folder) == files and not (folder.parent / "outside").exists()

    storage.log.clear()
    store(storage, "data/", {"dataset.json": b"[]", "photos/0.jpg": b"x"})
    del storage.objects["data/tables/empty"]
    assert local_copy(f"{bucket}/data/") == folder
    assert fetched(storage) == ["data/dataset.json"]
    assert (folder / "dataset.json").read_bytes() == b"[]" and not (folder / "tables").exists()


def test_a_broken_copy_resumes(bucket, storage):
    store(storage, "data/", DATA)
    storage.refuse = lambda _, name: name == "data/tables/empty" and 400
    with pytest.raises(DgcnError, match="Cannot copy .*/data: Refused"):
        local_copy(f"{bucket}/data")
    storage.refuse = lambda *_: None
    assert read(local_copy(f"{bucket}/data")) == DATA
    assert fetched(storage) == sorted(f"data/{name}" for name in DATA)


def test_callers_on_one_machine_share_one_copy(bucket, storage):
    store(storage, "data/", DATA)
    with ThreadPoolExecutor(3) as pool:
        copies = list(pool.map(lambda url: read(local_copy(url)), [f"{bucket}/data"] * 3))
    assert copies == [DATA] * 3 and len(fetched(storage)) == len(DATA)


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("gs://", None, "names no bucket"),
        ("gs://other/data", None, "bucket of gs://other/data does not exist"),
        ("{}/dat", None, "not a folder, or is empty"),
        ("{}/data/dataset.json", None, "not a folder"),
        ("{}/data", 401, "denied.*gcloud auth"),
        ("{}/data", 403, "denied.*service account"),
    ],
)
def test_mistakes_get_a_short_message(bucket, storage, caplog, url, status, message):
    store(storage, "data/", DATA)
    storage.refuse = lambda *_: status
    with pytest.raises(DgcnError, match=message):
        local_copy(url.format(bucket))
    assert not caplog.records


def test_publishing_sends_changes_and_deletions_under_plain_names(bucket, storage):
    large = {"model/weights.safetensors": bytes(range(256)) * 36_000}
    private = [".lock", ".scenes/a", "model/.x.partial", "checkpoints/t/2.orbax-checkpoint-tmp-0/a"]
    with mirrored(f"{bucket}/run") as (path, publish):
        files = {"config.json": b"{}", "metrics.jsonl": b"1\n"} | checkpoint(1) | large
        write(path, files | dict.fromkeys(private, b"x"))
        publish()
        assert visible(storage, "run/") == files
        storage.log.clear()
        write(path, {"metrics.jsonl": b"1\n2\n"})
        publish()
        assert [entry for entry in storage.log if entry[0] != "get"] == [
            ("put", "run/metrics.jsonl")
        ]
        shutil.rmtree(path / "checkpoints")
    assert visible(storage, "run/") == {"config.json": b"{}", "metrics.jsonl": b"1\n2\n"} | large
    assert read(local_copy(f"{bucket}/run/model")).keys() == {"weights.safetensors"}


def test_entering_restores_the_buckets_state_and_fetches_only_what_differs(bucket, storage):
    files = {"config.json": b"{}", "metrics.jsonl": b"1\n"} | checkpoint(1)
    with mirrored(f"{bucket}/run") as (path, _):
        write(path, files)
    write(path, {"metrics.jsonl": b"9\n", ".scenes/a": b"x"} | checkpoint(2))
    with mirrored(f"{bucket}/run") as (path, _):
        assert read(path) == files | {".scenes/a": b"x"}
        assert not (path / "checkpoints/train/2").exists()
    assert fetched(storage) == ["run/metrics.jsonl"]


def test_a_kill_at_any_point_of_a_publish_leaves_whole_checkpoints(bucket, storage):
    header = {"config.json": b"{}"}
    store(storage, "run/", header | checkpoint(9))
    with mirrored(f"{bucket}/run") as (path, publish):
        shutil.rmtree(path / "checkpoints")
        write(path, checkpoint(10))
        states = states_while(storage, publish)
    whole = [checkpoint(9), checkpoint(9) | checkpoint(10), checkpoint(10)]
    seen = set()
    for storage.objects in states:
        with mirrored(f"{bucket}/run") as (path, _):
            seen.add([header | files for files in whole].index(read(path)))
            write(path, header)
            if not (path / "checkpoints/train/10").exists():
                write(path, checkpoint(10, run="b"))
        assert visible(storage, "run/") == read(path)
    assert seen == {0, 1, 2}


def test_a_kill_never_mixes_two_models(bucket, storage):
    old, new = (
        {"weights": mark, "words": mark, mark.decode(): mark} for mark in (b"old", b"newer")
    )
    store(storage, "run/model/", old)
    storage.put("run/config.json", b"{}")
    with mirrored(f"{bucket}/run") as (path, publish):
        shutil.rmtree(path / "model")
        write(path / "model", new)
        write(path, {"results.json": b"{}"})
        states = states_while(storage, publish)
    for storage.objects in states:
        try:
            assert read(local_copy(f"{bucket}/run/model")) in (old, new)
        except DgcnError as error:
            assert "partly uploaded" in str(error) and "run/results.json" not in storage.objects


def test_a_partly_uploaded_data_set_is_not_read_but_can_be_finished(bucket, storage):
    with mirrored(f"{bucket}/data") as (path, publish):
        write(path, DATA)
        states = states_while(storage, publish)
    for storage.objects in states[3:-1]:
        with pytest.raises(DgcnError, match="partly uploaded"):
            local_copy(f"{bucket}/data")
        with mirrored(f"{bucket}/data") as (path, _):
            there = read(path)
            assert not there or "dataset.json" in there
            assert "features/shard-0" in there or "features/index-0.safetensors" not in there
            write(path, DATA)
        assert read(local_copy(f"{bucket}/data")) == DATA


def test_what_the_run_appends_during_a_publish_comes_with_the_next(bucket, storage):
    def append(action, name):
        if (action, name) == ("put", "run/metrics.jsonl"):
            write(path, {"metrics.jsonl": b"1\n2\n"})

    with mirrored(f"{bucket}/run") as (path, publish):
        write(path, {"config.json": b"{}", "metrics.jsonl": b"1\n"})
        storage.refuse = append
        publish()
        assert storage.files()["run/metrics.jsonl"] == b"1\n"
    assert storage.files()["run/metrics.jsonl"] == b"1\n2\n"


def test_the_users_objects_outlive_a_start_and_a_broken_upload(bucket, storage):
    before, during = {"notes.txt": b"a", "model/LICENSE": b"b"}, {"checkpoints/why.txt": b"c"}
    store(storage, "run/", before | {"config.json": b"{}", "model/.incomplete": b""})
    with mirrored(f"{bucket}/run") as (path, _):
        store(storage, "run/", during | {"notes.txt": b"edited"})
        write(path, {"model/weights": b"w"})
    ours = {"config.json": b"{}", "model/weights": b"w"}
    assert visible(storage, "run/") == before | during | {"notes.txt": b"edited"} | ours


def test_a_failed_publish_is_made_good_by_the_next(bucket, storage):
    with mirrored(f"{bucket}/run") as (path, publish):
        write(path, {"config.json": b"{}"} | checkpoint(1) | checkpoint(2))
        storage.refuse = lambda _, name: name.endswith("2/_METADATA") and 403
        with pytest.raises(DgcnError, match="denied"):
            publish()
        storage.refuse = lambda *_: None
        shutil.rmtree(path / "checkpoints/train/1")
    assert visible(storage, "run/") == {"config.json": b"{}"} | checkpoint(2)


@pytest.fixture
def elsewhere(monkeypatch, tmp_path):
    """`mirrored`, from now on as on another machine."""

    def start(location):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        return mirrored(location)

    return start


def test_the_newest_run_takes_over_and_the_older_changes_nothing(bucket, storage, elsewhere):
    with pytest.raises(DgcnError, match="taken over"), mirrored(f"{bucket}/run") as (old, publish):
        write(old, {"config.json": b"old"})
        publish()
        with pytest.raises(DgcnError, match="Another run is using"), mirrored(f"{bucket}/run"):
            pass
        with elsewhere(f"{bucket}/run") as (new, _):
            assert read(new) == read(old)
            write(new, {"config.json": b"new"})
        write(old, checkpoint(1))
        before = storage.files()
        publish()
    assert storage.files() == before and before["run/config.json"] == b"new"


def test_a_run_taken_over_during_a_publish_deletes_nothing(bucket, storage):
    def take_over(_, name):
        if name.endswith("2/_METADATA"):
            storage.put("run/.owner", b"another")

    store(storage, "run/", {"config.json": b"{}"} | checkpoint(1))
    with pytest.raises(DgcnError, match="taken over"), mirrored(f"{bucket}/run") as (path, _):
        shutil.rmtree(path / "checkpoints")
        write(path, checkpoint(2))
        storage.refuse = take_over
    assert "delete" not in dict(storage.log)


@pytest.mark.parametrize("status", [None, 403])
def test_an_error_in_the_block_publishes_and_is_not_hidden(bucket, storage, caplog, status):
    with pytest.raises(KeyboardInterrupt), mirrored(f"{bucket}/run") as (path, _):
        write(path, {"config.json": b"{}"})
        storage.refuse = lambda *_: status
        raise KeyboardInterrupt
    assert ("run/config.json" in storage.files()) == (status is None)
    assert ("last upload failed" in caplog.text) == (status is not None)


def test_someone_elses_folder_is_refused_untouched(bucket, storage):
    storage.put("run/thesis/config.json", b"mine")
    with pytest.raises(DgcnError, match="holds other files"), mirrored(f"{bucket}/run"):
        pass
    assert storage.files() == {"run/thesis/config.json": b"mine"}


def test_a_killed_process_does_not_block_its_restart(bucket):
    program = f"""
import os, sys
from dgcn_jax.storage.cloud import mirrored
assert "gcsfs" not in sys.modules
with mirrored("{bucket}/run") as (path, publish):
    (path / "config.json").write_text("saved")
    publish()
    print(path, flush=True)
    os.kill(os.getpid(), 9)
"""
    root = Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=root)
    assert killed.returncode == -9, killed.stderr
    with mirrored(f"{bucket}/run") as (path, _):
        assert path == Path(killed.stdout.decode().strip())
        assert read(path) == {"config.json": b"saved"}


def test_a_refused_command_leaves_the_running_one_its_folder(bucket, storage, elsewhere):
    with mirrored(f"{bucket}/run") as (path, publish):
        write(path, {"config.json": b"{}"})
        publish()
        before = storage.files()
        with pytest.raises(DgcnError, match="another run"), elsewhere(f"{bucket}/run"):
            raise DgcnError("It belongs to another run.")
        assert storage.files() == before
        write(path, checkpoint(1))
    assert visible(storage, "run/") == read(path)


def test_what_the_older_run_sent_during_a_start_is_not_mixed_in(bucket, storage):
    files = {"config.json": b"{}"} | checkpoint(1)
    store(storage, "run/", files)
    with mirrored(f"{bucket}/run") as (path, _):
        store(storage, "run/", {"results.json": b"{}"} | checkpoint(2))
        write(path, {"config.json": b"{}"})
        del storage.objects["run/checkpoints/train/1/_METADATA"]
    assert visible(storage, "run/") == files


@pytest.fixture
def outage(storage, monkeypatch):
    """Begins or ends one. Neither gcsfs nor we wait long between tries."""

    async def at_once(_):
        pass

    monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(sleep=at_once))
    monkeypatch.setattr(cloud, "PAUSE_SECONDS", 0.01)
    return lambda is_on: setattr(storage, "refuse", lambda *_: is_on and 503)


def test_a_run_goes_on_through_an_outage_and_uploads_after_it(bucket, storage, outage, caplog):
    with mirrored(f"{bucket}/run") as (path, publish):
        write(path, {"config.json": b"{}"})
        outage(True)
        for step in (1, 2):
            write(path, checkpoint(step))
            publish()
        assert not storage.files() and "Trying again for 60 minutes" in caplog.text
        outage(False)
        publish()
        assert visible(storage, "run/") == read(path)


def test_the_last_upload_waits_for_an_outage_to_end(bucket, storage, outage):
    failures = iter([503] * 20)
    with mirrored(f"{bucket}/run") as (path, _):
        write(path, {"config.json": b"{}"} | checkpoint(1))
        storage.refuse = lambda *_: next(failures, None)
    assert visible(storage, "run/") == read(path)


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_a_run_that_gave_up_restarts_from_its_local_work(
    bucket, storage, outage, monkeypatch, is_taken_over
):
    monkeypatch.setattr(cloud, "PATIENCE_MINUTES", 0)
    first = {"config.json": b"{}"} | checkpoint(1)
    with pytest.raises(DgcnError, match="kept on"), mirrored(f"{bucket}/run") as (path, publish):
        write(path, first)
        publish()
        outage(True)
        write(path, checkpoint(2))
        publish()
    outage(False)
    if is_taken_over:
        storage.put("run/.owner", b"another")
    storage.log.clear()
    with mirrored(f"{bucket}/run") as (path, _):
        assert read(path) == first | ({} if is_taken_over else checkpoint(2))
    assert visible(storage, "run/") == read(path)
    assert not any("train/1/" in name for _, name in storage.log)
