"""Real processes that are killed, interrupted, out of disk or spread over two hosts."""

import json
import signal

import pytest
import safetensors.numpy

from tests.commands.processes import finish, journal, start, start_two_hosts, weights
from tests.tiny import assert_trees_close

KILLED = -signal.SIGKILL


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    finish(start(workdir))
    return workdir


def stage_boundary(workdir):
    return next(line["step"] for line in journal(workdir) if "val_CIDEr" in line)


@pytest.mark.parametrize(
    "moments",
    [
        ["step:reviewers:8", "save:cross-entropy:22"],
        pytest.param(
            ["step:cross-entropy:{}", "step:cross-entropy:29", "step:self-critical:7"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_killed_run_ends_with_the_same_bytes(unbroken, tmp_path, moments):
    for moment in moments:
        finish(start(tmp_path, moment=moment.format(stage_boundary(unbroken))), KILLED)
    assert "Resuming" in finish(start(tmp_path))
    assert weights(tmp_path) == weights(unbroken)
    assert journal(tmp_path) == journal(unbroken)
    assert all(len(list(phase.iterdir())) <= 2 for phase in tmp_path.glob("checkpoints/*/"))


@pytest.mark.slow
def test_sigterm_saves_and_a_full_disk_leaves_the_last_checkpoint_whole(unbroken, tmp_path):
    output = finish(start(tmp_path, moment="term:cross-entropy:6"), 128 + signal.SIGTERM)
    assert "Saved cross-entropy at step 7" in output
    output = finish(start(tmp_path, moment="full:cross-entropy:0"), 1)
    assert "File too large. Raise the limit on a file's size" in output
    assert "Traceback" not in output
    assert "Resuming cross-entropy at step 7" in finish(start(tmp_path))
    assert weights(tmp_path) == weights(unbroken)


def assert_equal_within_rounding(workdir, other):
    assert_trees_close(*(safetensors.numpy.load(weights(w)[0]) for w in (workdir, other)), 1e-3)
    results = [json.loads((w / "results.json").read_text()) for w in (workdir, other)]
    assert results[0]["test"] == pytest.approx(results[1]["test"])


@pytest.mark.slow
def test_two_hosts_equal_a_single_process(unbroken, tmp_path):
    pair = start_two_hosts(tmp_path, "--config.devices.shard_weights")
    outputs = [finish(process) for process in pair]
    assert "2 x cpu of 2 hosts" in outputs[0]
    assert ["CIDEr" in output for output in outputs] == [True, False]
    assert_equal_within_rounding(tmp_path, unbroken)


@pytest.mark.slow
def test_two_hosts_outlive_the_loss_of_one(unbroken, tmp_path):
    flags = ["--config.devices.shard_weights"]
    leader, other = start_two_hosts(tmp_path, *flags, moments=("-", "step:cross-entropy:13"))
    finish(other, KILLED)
    finish(leader, "error", seconds=180)
    outputs = [finish(process) for process in start_two_hosts(tmp_path, *flags)]
    assert "Resuming cross-entropy" in outputs[0]
    assert_equal_within_rounding(tmp_path, unbroken)


@pytest.mark.slow
def test_a_run_moves_between_hosts_and_devices(unbroken, tmp_path):
    eight = {"JAX_NUM_CPU_DEVICES": "8"}
    finish(start(tmp_path, moment="term:reviewers:2", environment=eight), 128 + signal.SIGTERM)
    # The signal reaches one host, and both stop at the next step on which they confer.
    pair = start_two_hosts(tmp_path, moments=("-", "term:cross-entropy:1"))
    assert "Saved cross-entropy at step 5" in finish(pair[0], 128 + signal.SIGTERM)
    finish(pair[1], 128 + signal.SIGTERM)
    leader, other = start_two_hosts(tmp_path, moments=("step:cross-entropy:18", "-"))
    finish(leader, KILLED)
    finish(other, "error", seconds=180)
    finish(start(tmp_path))
    assert_equal_within_rounding(tmp_path, unbroken)


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_on_another_machine(unbroken, bucket, storage, tmp_path):
    machines = [{"XDG_CACHE_HOME": str(tmp_path / name)} for name in "ab"]
    finish(start(f"{bucket}/run", moment="step:cross-entropy:22", environment=machines[0]), KILLED)
    assert "Resuming cross-entropy" in finish(start(f"{bucket}/run", environment=machines[1]))
    assert storage.files("run/")["model/weights.safetensors"] == weights(unbroken)[1]
