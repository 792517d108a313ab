import torch

from benchmarks.peer import Peer
from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.model import Sizes


def test_sharing_an_images_keys_changes_nothing_that_bart_computes():
    torch.manual_seed(0)
    model = ModelConfig(width=16, heads=2, feedforward=8, encoder_layers=1, decoder_layers=2)
    peer, features = Peer(model, Sizes(6, 4, 30), False, False, False), 9 * torch.randn(2, 4, 6)
    for weight in peer.weights:
        weight.data.normal_(std=0.5)
    beams, targets = peer.beam(features, 3, 6), torch.randint(4, 30, (6, 5))
    memory = peer._encode(features)
    losses = peer._losses(memory, targets, 0.1)

    for layer in peer._layers:
        layer.encoder_attn = layer.encoder_attn.inner
    torch.testing.assert_close(losses, peer._losses(memory.repeat_interleave(3, 0), targets, 0.1))
    plain = peer.bart.generate(inputs_embeds=peer.project(features), num_beams=3, max_new_tokens=6)
    assert beams.tolist() == plain[:, 1:].tolist()
