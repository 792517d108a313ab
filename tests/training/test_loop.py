import dataclasses
import json
import os
import signal

import jax
import numpy as np
import optax
import pytest
from tensorboardX.proto.event_pb2 import Event

from dgcn_jax.config.schema import Config, LogConfig
from dgcn_jax.errors import DgcnError, Interrupted
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.storage.files import Workdir
from dgcn_jax.training import checkpoints
from dgcn_jax.training.loop import Phase, Span, run_phase, time_left
from dgcn_jax.training.setup import Validated
from dgcn_jax.training.step import RECENCY, Optimiser, averaging
from dgcn_jax.values import PhaseId


def loss(params, target, key, frozen):
    return (params["w"] - target - jax.random.normal(key)) ** 2, {}


def run(
    workdir,
    scores=(),
    epochs=4,
    stages=0,
    poisoned=None,
    log=None,
    during=None,
    callback=None,
    **changes,
):
    """Epochs of three steps, validated by `scores`. Also returns what each validation saw."""
    seen, scores = [], iter(scores)

    def validate(params):
        seen.append(float(params["w"]))
        if during:
            during(len(seen))
        score = next(scores, None)
        return score and Validated(score, 1.5, [{"caption": "a *dog*"}])

    def batch(step):
        return np.float32(np.nan if step == poisoned else 10), 1

    spans = [Span(f"span {n}", 3 * n, competes=n > stages) for n in range(1, stages + epochs + 1)]
    optimiser = Optimiser(optax.constant_schedule(0.1), optax.adam(0.1))
    start, seed = {"w": np.zeros((), np.float32)}, np.zeros(2, np.uint32)
    phase = Phase(
        PhaseId("test"), spans, batch, start, loss, optimiser, Mesh(), seed, validate=validate
    )
    config = Config(log=LogConfig(every_steps=1, **log or {}))
    return run_phase(
        dataclasses.replace(phase, **changes), Workdir(workdir), config, callback
    ), seen


def logged(workdir):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line["loss"]) for line in lines]


def saved(workdir):
    return sorted(path.name for path in (workdir / "checkpoints/test").iterdir())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return run(folder)[0].params, logged(folder)


def test_the_loss_may_choose_the_epoch_and_stop_the_phase(tmp_path):
    found = iter([Validated(10, 3.0, []), Validated(5, 2.0, []), Validated(50, 2.5, [])])
    how = {"validate": lambda _: next(found), "by_loss": True, "patience": 1}
    progress = run(tmp_path, epochs=5, **how)[0].progress
    assert (progress.best_step, progress.step) == (6, 9)


def test_the_average_of_the_weights_is_validated_and_kept_and_outlasts_a_stop(tmp_path):
    def climbing(params, *_):
        return -params["w"], {}

    sgd = optax.chain(optax.sgd(1.0), averaging())  # After step n, the weight is n.
    how = {"loss": climbing, "optimiser": Optimiser(optax.constant_schedule(1.0), sgd)}
    run(tmp_path, epochs=1, **how)
    outcome, seen = run(tmp_path, epochs=2, **how)
    steps = np.arange(1, 7)
    counts = np.prod([steps + n for n in range(RECENCY)], axis=0)
    assert seen == [outcome.params["w"]] == [pytest.approx(np.average(steps, weights=counts))]


def test_the_best_model_is_kept_and_patience_counts_only_in_the_last_stage(tmp_path):
    scores = [50, 4, 3, 9, 9, 8, 7, 99]
    outcome, seen = run(tmp_path, scores, epochs=5, stages=3, patience=2)
    assert (len(seen), outcome.progress.best_score, outcome.params["w"]) == (7, 9, seen[4])
    again, seen = run(tmp_path, scores, epochs=5, stages=3, patience=2)
    assert (seen, again.params, again.progress) == ([], outcome.params, outcome.progress)
    assert list((tmp_path / "tensorboard/test").glob("events.out.tfevents.*"))


@pytest.mark.parametrize(
    ("log", "kept"),
    [
        ({}, ["3", "6"]),
        ({"checkpoint_minutes": 0}, ["7", "8"]),
        ({"checkpoint_steps": 7}, ["6", "7"]),
    ],
)
def test_a_loss_that_is_not_finite_stops_the_run_which_then_resumes_exactly(
    tmp_path, whole, log, kept
):
    with pytest.raises(DgcnError, match="not finite at step 9 "):
        run(tmp_path, poisoned=8, log=log)
    assert saved(tmp_path) == kept
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"phase": "te')
    assert (run(tmp_path)[0].params, logged(tmp_path)) == whole


def test_validation_takes_the_weights_on_the_device(tmp_path):
    kinds = []
    run(tmp_path, epochs=1, validate=lambda params: kinds.append(type(params["w"])))
    assert len(kinds) == 1
    assert issubclass(kinds[0], jax.Array)


def test_more_epochs_go_on(tmp_path, whole):
    run(tmp_path, epochs=2)
    assert run(tmp_path)[0].params == whole[0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_the_best_score_and_the_patience(tmp_path, number):
    before, options = signal.getsignal(number), {"epochs": 6, "stages": 1, "patience": 3}
    for scores, at in [([1], 1), ([9, 5], 2)]:
        with pytest.raises(Interrupted) as stop:
            run(
                tmp_path,
                scores,
                during=lambda n, at=at: n == at and os.kill(os.getpid(), number),
                **options,
            )
        assert (stop.value.signal, signal.getsignal(number)) == (number, before)
        assert saved(tmp_path)[-1] == {1: "3", 2: "9"}[at]
    outcome, _ = run(tmp_path, [4, 3, 99], **options)
    assert dataclasses.astuple(outcome.progress) == (15, 6, 9, 3)


def cut_short(folder):
    for file in folder.rglob("d/*"):
        file.write_bytes(file.read_bytes()[:-3])


def edit_progress(folder):
    file = folder / "progress/progress.json"
    file.write_text(file.read_text().replace('"stale": 0', '"stale": 1'))


@pytest.mark.parametrize(
    "damage", [cut_short, edit_progress, lambda f: (f / "progress/progress.json").unlink()]
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(
    tmp_path, whole, messages_of, damage
):
    warnings = messages_of(checkpoints.__name__)
    run(tmp_path, epochs=3)
    damage(tmp_path / "checkpoints/test/9")
    outcome, seen = run(tmp_path)
    assert (outcome.params, logged(tmp_path), len(seen)) == (*whole, 2)
    assert "test/9 is damaged" in warnings[0]
    for step in ("9", "12"):
        damage(tmp_path / "checkpoints/test" / step)
    with pytest.raises(DgcnError, match="Every checkpoint"):
        run(tmp_path)


def test_the_profiler_writes_a_trace(tmp_path):
    run(tmp_path, epochs=1, stages=8, log={"profile": True})
    assert list((tmp_path / "tensorboard/test").rglob("*.xplane.pb"))


def events(folder):
    """A record is its length, a checksum, the event and another checksum."""
    for file in sorted(folder.rglob("*tfevents*")):
        data = file.read_bytes()
        while data:
            end = 12 + int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12:end]), data[end + 4 :]
            yield from ((value.tag, event.step, value) for value in event.summary.value)


def test_tensorboard_and_the_callback_follow_one_step_count_through_phases_and_resumes(tmp_path):
    records = []
    run(tmp_path, [1, 2], epochs=2, callback=records.append, name=PhaseId("first"))
    for epochs in (1, 2):
        run(tmp_path, [3], epochs=epochs, callback=records.append, name=PhaseId("second"))
    assert [record["total_step"] for record in records] == list(range(1, 13))
    assert (records[-1]["step"], records[-1]["val_loss"]) == (6, 1.5)
    assert [r["total_step"] for r in records if "samples" in r] == [3, 6, 9, 12]

    found = list(events(tmp_path / "tensorboard"))
    assert {step for tag, step, _ in found if tag == "val_loss"} == {3, 6, 9, 12}
    texts = {(tag, step): b"".join(value.tensor.string_val) for tag, step, value in found}
    assert b"    train.epochs = 20" in texts["settings/text_summary", 1]
    assert texts["samples/text_summary", 12] == b"    caption: a *dog*"


def test_the_time_left_is_told_from_the_first_steps_that_did_not_compile():
    times = np.cumsum([0, 90, 2, 2, 60, 2, 2, 2, 2, 2, 2]).tolist()
    assert time_left(times, 1200) == "1,200 more steps take about 40 minutes."
    assert time_left(times[:-1], 1200) is None and time_left(times, 20) is None
