"""The held-out images by their CIDEr, and those of them that the report's pages show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.report.pictures import Pictures
from dgcn_jax.saved.finished_run import References
from dgcn_jax.values import ImageId

MOST_ENTRIES, WORST_KEPT = 1000, 250
FEW_ENTRIES = 250
"""So many or fewer can afford photos that stay sharp on a phone."""


class Ranked(NamedTuple):
    id: ImageId
    caption: str
    references: Sequence[str]
    cider: float


def rank(captions: Mapping[ImageId, str], references: References) -> list[Ranked]:
    """The worst first. An image whose references are gone is left out."""
    if not (ids := [image for image in captions if image in references]):
        return []
    cider = Scorer([references[i] for i in ids]).cider_by_image([captions[i] for i in ids])
    found = (Ranked(i, captions[i], references[i], x) for i, x in zip(ids, cider, strict=True))
    return sorted(found, key=lambda one: one.cider)


def entries(ranking: Sequence[Ranked], pictures: Pictures) -> list[tuple[Ranked, str | None]]:
    """Each with its photo. Of too many, the worst and an even sample of the rest."""
    if len(ranking) > MOST_ENTRIES:
        rest = np.linspace(WORST_KEPT, len(ranking) - 1, MOST_ENTRIES - WORST_KEPT).round()
        ranking = [*ranking[:WORST_KEPT], *(ranking[int(n)] for n in rest)]
    pixels = 256 if len(ranking) <= FEW_ENTRIES else 128
    return [(one, pictures.url(one.id, pixels, quality=65)) for one in ranking]
