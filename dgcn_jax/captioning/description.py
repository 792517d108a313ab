"""What captioning gives for one image."""

import dataclasses

from dgcn_jax.config.schema import MOST_BEAMS
from dgcn_jax.errors import DgcnError


@dataclasses.dataclass(frozen=True)
class Description:
    caption: str
    confidence: float
    """From 0 to 1. It ranks the captions of one model and search, and is no probability."""
    finished: bool
    """False if the caption ran into the limit on words."""
    unfamiliar: bool | None
    """Whether the image is far from all that the model knows. None if it has no bank to tell by."""
    alternatives: tuple[str, ...]
    copied: bool | None
    """Whether a training image has this very caption. None for the first release's models."""


def check_count(count: int) -> None:
    if not 1 <= count <= MOST_BEAMS:
        raise DgcnError(f"Ask for 1 to {MOST_BEAMS} captions, not {count}.")
