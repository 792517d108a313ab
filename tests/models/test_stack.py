import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dgcn_jax.data.batches import pack_lanes
from dgcn_jax.models import stack
from dgcn_jax.models.dropout import dropout
from dgcn_jax.runtime import stacking
from dgcn_jax.training.cross_entropy import cross_entropy
from tests.tiny import assert_trees_close
from tests.training.phases import first_step, gradient, make_phase, tiny_setup

DEEP = {"encoder_layers": 3, "decoder_layers": 3, "dropout": 0.0}


@pytest.mark.slow
def test_scanned_and_stacked_layers_give_the_step_of_layers_in_turn(scenes, monkeypatch):
    monkeypatch.setattr(stack, "unrolls", lambda: False)  # As on an accelerator.
    steps, arrays = [], []
    for most in (2, 9):
        for module in (stack, stacking):
            monkeypatch.setattr(module, "MOST_UNROLLED", most)
        phase = make_phase(tiny_setup(scenes, DEEP), "cross-entropy")
        state, metrics = first_step(phase)
        steps.append((gradient(phase, state), metrics))
        arrays.append(len(state.params))
        assert phase.mesh.fetch(state.params).keys() == phase.params.keys()
    assert arrays[0] < arrays[1] / 2
    assert_trees_close(*steps)


def test_a_cpu_and_an_accelerator_draw_the_same_masks(monkeypatch):
    found = []
    for unrolls in (True, False):
        monkeypatch.setattr(stack, "unrolls", lambda: unrolls)  # noqa: B023
        drop = dropout(0.5, jax.random.key(0))
        found.append(stack.through([1.0, 2.0, 3.0], lambda n, x, d: d(x + n), jnp.ones(99), drop))
    np.testing.assert_array_equal(*found)


def test_layers_of_unlike_shapes_stay_apart_and_reviewers_keep_their_axis():
    like = {f"a.layers.{n}.kernel": np.full((2, 5), n) for n in range(11)}
    unlike = {f"b.layers.{n}.kernel": np.zeros((2, n)) for n in range(3)}
    held = stacking.stacked(like | unlike, axis=1)
    assert held.keys() == {"a.layers.*.kernel", *unlike}
    assert held["a.layers.*.kernel"][1, :, 0].tolist() == list(range(11))
    np.testing.assert_equal(stacking.unstacked(held, axis=1), like | unlike)


@pytest.mark.parametrize("wrap", [lambda drop: drop, lambda drop: lambda x: drop(x)])
def test_each_layer_and_each_call_has_a_dropout_mask_of_its_own(wrap):
    def apply(row, masks, drop):
        return masks.at[row].set(jnp.stack([drop(jnp.ones(2000)) for _ in range(2)]))

    drop = wrap(dropout(0.5, jax.random.key(0)))
    masks = stack.through(list(jnp.arange(4)), apply, jnp.zeros((4, 2, 2000)), drop)
    assert np.abs(np.corrcoef(masks.reshape(8, -1)) - np.eye(8)).max() < 0.1


@pytest.mark.parametrize("decoder", ["lstm", "gated_lstm"])
def test_captions_side_by_side_give_the_loss_and_gradient_of_one_row(scenes, decoder):
    setup = tiny_setup(scenes, {"decoder": decoder, "dropout": 0.0})
    rows = [setup.data.tokens[0], setup.data.tokens[1][:1]]
    batch, params = setup.batch(setup.data.all_slots[:2], 3, 1, 80), setup.first_params(0)
    loss = jax.jit(
        jax.value_and_grad(cross_entropy(setup.architecture, setup.config.train), has_aux=True)
    )
    texts = pack_lanes(rows, 3, 1, 80), pack_lanes(rows, 3, 2, 48)
    assert texts[1].caption.max() > 1
    assert_trees_close(*(loss(params, batch._replace(text=x), jax.random.key(0)) for x in texts))
    assert make_phase(setup, "cross-entropy").batch(0)[0].text.inputs.ndim == 3
