"""The useful floating-point operations of the plain transformer's training step."""

from collections.abc import Sequence

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.model import Sizes


def training_flops(model: ModelConfig, sizes: Sizes, images: int, captions: Sequence[int]) -> int:
    """Matrix products only, with no padding. `captions` has the tokens of each in the batch."""
    width, regions, tokens = model.width, images * sizes.regions, sum(captions)
    feedforward = 2 * width * model.feedforward
    encoder_layer = regions * (4 * width**2 + feedforward + 2 * sizes.regions * width)
    decoder_layer = (
        regions * 2 * width**2
        + tokens * (6 * width**2 + feedforward + 2 * sizes.regions * width)
        + sum(2 * length**2 * width for length in captions)
    )
    words = tokens * width * (sizes.vocab_size + (model.embedding != width) * model.embedding)
    trained = (
        regions * width**2
        + model.encoder_layers * encoder_layer
        + model.decoder_layers * decoder_layer
        + words
    )
    # A multiply and an add, forward and for two gradients. The features need no gradient.
    return 6 * trained + 4 * regions * sizes.features * width
