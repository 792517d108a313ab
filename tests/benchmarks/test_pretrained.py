import jax
import numpy as np
import pytest
import torch
from flax import nnx

from benchmarks.pretrained_peer import PretrainedPeer
from dgcn_jax.data.batches import pack_text
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.types import PAD, Batch, Memory
from tests.smolvlm_fixtures import GRID, SENTENCES, WIDTH, bound


def test_the_peer_has_our_loss(tiny_smolvlm):
    model = PretrainedModel.named(tiny_smolvlm)
    base = model.family
    captions = list(map(base.tokenizer.encode, SENTENCES))
    text = pack_text([captions[:2], captions[2:]], 2, 24)
    tokens = np.random.default_rng(0).normal(size=(2, GRID**2, WIDTH)).astype(np.float32)
    decoder = bound(base.decoder(2, nnx.Rngs(0)), base.weights() | base.prompt(""))
    logits = decoder(Memory(tokens, np.ones(tokens.shape[:2], bool)), text, no_dropout).logits
    chosen = np.take_along_axis(jax.nn.log_softmax(logits), text.targets[..., None], -1)
    peer = PretrainedPeer(model, "cpu", compiled=False, rounded=False)
    unwritten = torch.full((peer._language.config.vocab_size,), -torch.inf)
    unwritten[base.tokenizer.checkpoint_ids[: len(base.tokenizer)]] = 0
    peer._language.lm_head.register_forward_hook(lambda _, inputs, logits: logits + unwritten)
    theirs = peer.loss(Batch(None, text), torch.tensor(tokens)).item()
    assert theirs == pytest.approx(-float(chosen[text.targets != PAD].mean()), abs=1e-4)
