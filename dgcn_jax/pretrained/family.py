"""What a family of pretrained vision-language models gives. `families.py` has the table of them."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.pretrained.networks import Loaded
from dgcn_jax.text.lengths import Limit
from dgcn_jax.text.protocol import Tokenizer
from dgcn_jax.types import Decoder, Params, Tensor
from dgcn_jax.values import ExtractorSpec


class PeftAdapter(NamedTuple):
    """LoRA as the PEFT library stores it."""

    config: dict[str, Any]
    weights: Params
    script: str
    """Python that captions "photo.jpg" with the folder "MODEL", and a local checkpoint "BASE"."""


class Family(Protocol):
    """One checkpoint, of which it reads no weights until it is asked for them.

    It raises KeyError for a setting that the checkpoint lacks.
    """

    input_size: int
    grid: int
    """A photo becomes `grid` x `grid` visual tokens."""
    width: int
    """Of a token."""
    search: DecodeConfig
    limit: Limit
    """These two are for captions without fine-tuning."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def checks_captions(self) -> bool:
        """Whether its unlikely words are known to be false often enough to be left out."""

    def vision_tower(self, int8: bool) -> Loaded:
        """From photos to visual tokens: exact, or with int8 products on a CPU."""

    def decoder(self, lora_rank: int, rngs: nnx.Rngs) -> Decoder:
        """Its memory is a `Prompted`. All of its arrays but LoRA's are `Frozen` blanks."""

    def frozen(self, dtype: DTypeLike, place: Callable[[np.ndarray], Array]) -> Params:
        """The decoder's weights by dotted name, each put on the devices with `place`."""

    def prompt(self, text: str) -> Params:
        """The decoder's other frozen arrays, which ask it `text`. With none, for a caption."""

    def peft_adapter(
        self, lora: Params, base: ExtractorSpec, search: DecodeConfig, limit: Limit
    ) -> PeftAdapter | None:
        """From the decoder's trained weights. None if PEFT cannot compute the same."""


class Prompted(NamedTuple):
    """A `Memory` of visual tokens, with what else a pretrained decoder takes."""

    features: Float[Array, "images regions width"]
    mask: Shaped[Array, "images regions"]
    """For how many visual tokens each stands, in attention and in the positions after it."""
    output_bias: Float[Array, "images 1 width"] | float = 0.0
    """Added to the last hidden state: a direct way to the words, which learns faster."""
    facts: Int[Tensor, "images tokens"] | None = None
    """They stand between the image and the request."""
    takes_gradient: bool = True
    """If not, LoRA learns only from the captions' tokens, and the prompt is never run backward."""

    def sampled(self, share: float, key: PRNGKeyArray) -> Self:
        """One visual token of each run, which stands for the run. The rest then cost nothing."""
        images, tokens = self.mask.shape
        runs = max(round(tokens * share), 1)
        first = np.arange(runs + 1) * tokens // runs
        kept = jax.random.randint(key, (images, runs), first[:-1], first[1:])
        features, mask = (jax.vmap(operator.getitem)(x, kept) for x in (self.features, self.mask))
        return self._replace(features=features, mask=mask * np.diff(first))
