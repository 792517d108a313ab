"""What captioning gives for one image."""

import dataclasses
from collections.abc import Iterable
from typing import Self

from dgcn_jax.config.schema import MOST_BEAMS
from dgcn_jax.errors import DgcnError


@dataclasses.dataclass(frozen=True)
class Caption:
    text: str
    score: float
    """Its confidence, as in `Description`."""
    finished: bool = True
    """False if it ran into the limit on words."""
    doubtful: tuple[str, ...] = dataclasses.field(default=(), repr=False)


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
    """Whether a training image has this very caption. None if the model cannot tell."""
    ranked: tuple[Caption, ...] = dataclasses.field(default=(), repr=False)
    """The caption and then its alternatives, each with its confidence."""
    doubtful: tuple[str, ...] = ()
    """Quoted words and numbers of the caption that the model read otherwise in a second view."""
    omitted: tuple[str, ...] = ()
    """The people and the place that the photo's facts have, and its caption lacks."""

    @classmethod
    def of(
        cls, candidates: Iterable[Caption], count: int, unfamiliar: bool | None, copied: bool | None
    ) -> Self:
        """From the first `count` of the `candidates` that differ."""
        distinct: dict[str, Caption] = {}
        for candidate in candidates:
            distinct.setdefault(candidate.text, candidate)
            if len(distinct) == count:
                break
        best, *others = ranked = tuple(distinct.values())
        alternatives = tuple(other.text for other in others)
        found = best.text, best.score, best.finished, unfamiliar, alternatives, copied
        return cls(*found, ranked, best.doubtful)

    def details(self) -> dict[str, object]:
        """What a result file has beside the caption."""
        return {
            "confidence": round(self.confidence, 4),
            "finished": self.finished,
            "unfamiliar": self.unfamiliar,
            "doubtful": list(self.doubtful),
            "omitted": list(self.omitted),
            "alternatives": list(self.alternatives),
        }


def check_count(count: int) -> None:
    if not 1 <= count <= MOST_BEAMS:
        raise DgcnError(f"Ask for 1 to {MOST_BEAMS} captions, not {count}.")
