import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.mesh import model_groups
from tests.tiny import assert_trees_close
from tests.training.phases import (
    PAPERS,
    assert_runs_on_accelerators,
    first_step,
    gradient,
    make_phase,
    tiny_setup,
)
from tests.training.sharded_step import take

KINDS = ("review", "cross-entropy", "self-critical")
SHARDED = {"shard_weights": True}
QUICK = [
    ({"paper": 1, "kind": "cross-entropy"}, {}, 1),
    ({"paper": 2, "kind": "cross-entropy"}, SHARDED, 1 / 8),
    ({"paper": 1, "kind": "review", "folds": 5}, SHARDED | {"in_memory": "yes"}, 1 / 8),
]
"""A step, the config of the devices, and the share of the weights that one of eight then holds."""
THOROUGH = [
    ({"paper": 1, "kind": "cross-entropy"}, SHARDED, 1 / 8),
    ({"paper": 2, "kind": "cross-entropy"}, {"in_memory": "yes"}, 1),
    *(({"paper": 1, "kind": kind, "depth": 3, "folds": 8}, SHARDED, 1 / 8) for kind in KINDS),
    *(({"paper": paper, "kind": "self-critical"}, SHARDED, 1 / 8) for paper in PAPERS),
    ({"paper": 1, "kind": "self-critical", "words": "subwords"}, SHARDED, 1 / 8),
    *(({"paper": paper, "kind": "review", "folds": 8}, {}, 1 / 8) for paper in PAPERS),
    ({"paper": 2, "kind": "review", "folds": 5}, {}, 1 / 2),
    ({"paper": 1, "kind": "review", "folds": 5}, {"spread_reviewers": False}, 1),
]


@pytest.mark.parametrize("cases", [QUICK, pytest.param(THOROUGH, marks=pytest.mark.slow)])
def test_each_sharding_on_eight_devices_gives_one_devices_loss_and_gradients(
    scenes, tmp_path, cases
):
    given = json.dumps([step | devices for step, devices, _ in cases])
    command = [sys.executable, "-m", "tests.training.sharded_step", scenes.folder, tmp_path, given]
    eight = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    lines = subprocess.run(
        command, env=eight, stdout=subprocess.PIPE, check=True
    ).stdout.splitlines()
    for number, ((step, _, share), line) in enumerate(zip(cases, lines, strict=True)):
        assert json.loads(line) == {"batch": 1 / 8, "weights": share, "moments": share}
        expected, _ = take(scenes, **step)
        assert abs(expected["decoder.words.table"]).max() > 1e-4
        assert_trees_close(dict(np.load(tmp_path / f"{number}.npz")), expected)


@pytest.mark.parametrize(
    ("models", "devices", "on_host", "groups"),
    [
        (0, 8, 8, 1),
        (1, 8, 8, 1),
        (8, 8, 8, 8),
        (5, 8, 8, 2),
        (3, 8, 4, 4),
        (8, 32, 4, 8),
        (3, 6, 3, 2),
    ],
)
def test_reviewers_are_spread_with_little_padding(models, devices, on_host, groups):
    assert model_groups(models, devices, on_host) == groups


def test_micro_batches_add_up_to_the_whole_batch(scenes):
    steps = []
    for count in (1, 3):
        phase = make_phase(
            tiny_setup(scenes, {"dropout": 0.0}, micro_batches=count), "cross-entropy"
        )
        state, metrics = first_step(phase)
        steps.append((gradient(phase, state), metrics))
    assert_trees_close(*steps)


@pytest.mark.parametrize("paper", PAPERS)
def test_bfloat16_computes_with_float32_weights(scenes, paper):
    exact, _ = take(scenes, paper, "cross-entropy")
    phase = make_phase(tiny_setup(scenes, PAPERS[paper], precision="bfloat16"), "cross-entropy")
    state, metrics = first_step(phase)
    assert {str(array.dtype) for array in jax.tree.leaves(state)} == {"float32", "int32"}
    assert 0 < abs(metrics["loss"] / exact.pop("loss") - 1) < 0.01
    rounded = gradient(phase, state)
    rounded, exact = (np.concatenate([g[name].ravel() for name in exact]) for g in (rounded, exact))
    # Rounding flips a few ReLUs, whichever the seed has near zero. A wrong gradient is off by 1.
    assert np.linalg.norm(rounded - exact) < 0.25 * np.linalg.norm(exact)


@pytest.mark.parametrize("paper", PAPERS)
@pytest.mark.parametrize("kind", [*KINDS, "search"])
def test_each_step_is_lowered_for_tpu_and_cuda(scenes, paper, kind, monkeypatch):
    monkeypatch.setattr("dgcn_jax.models.stack.unrolls", lambda: False)
    deep = {"encoder_layers": 3, "decoder_layers": 3}
    setup = tiny_setup(scenes, PAPERS[paper] | deep, precision="bfloat16")
    phase = make_phase(setup, kind)
    batch, state = phase.batch(0)[0], phase.mesh.place(phase.first_state())
    if kind == "search":
        search = jax.jit(lambda inputs: setup.generator.best(inputs, 9, 3))
        assert_runs_on_accelerators(search, [(phase.params, batch.images)])
    else:
        assert_runs_on_accelerators(phase.update, *phase.arguments(state, batch, 0))


def products(compiled, *arguments):
    """As a user's TPU would get them, without the tests' own setting."""
    with jax.default_matmul_precision(None):
        text = compiled.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    return {"HIGHEST" in line for line in text.splitlines() if "dot_general" in line}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_only_float32_asks_for_unrounded_products(scenes, precision):
    setup = tiny_setup(scenes, precision=precision)
    phase = make_phase(setup, "cross-entropy")
    state, batch = phase.first_state(), phase.batch(0)[0]
    assert products(phase.update, *phase.arguments(state, batch, 0)) == {precision == "float32"}


def test_a_fall_back_to_the_cpu_is_reported(tmp_path, monkeypatch, messages_of):
    warnings = messages_of(hosts.__name__)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    hosts.warn_of_unused_accelerator(tmp_path)
    assert not warnings
    (tmp_path / "nvidia0").touch()
    hosts.warn_of_unused_accelerator(tmp_path)
    assert "fallen back to the CPU" in warnings[0]
