"""The report's photos and their results. Every part has a limit, and so the file has one."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.explanation import Explanation, explain
from dgcn_jax.data.scenes import scene_picture
from dgcn_jax.data.store import Dataset
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.report.graph_drawing import main_edges, names
from dgcn_jax.saved.finished_run import References
from dgcn_jax.saved.training_record import id_hash
from dgcn_jax.values import ImageId

MOST_ENTRIES, WORST_KEPT = 1000, 250
FEW_ENTRIES = 250
"""So many or fewer can afford photos that stay sharp on a phone."""
EACH, PHOTO_PIXELS, THUMBNAIL_PIXELS = 6, 384, 80
MOST_WORDS, MOST_BOXES, MOST_REFERENCES = 100, 100, 8


class Pictures:
    """A data set's photos by id, as data URLs. It may have lost some since the run."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._indices = {str(example.id): n for n, example in enumerate(dataset.examples)}

    def index(self, image_id: ImageId) -> int | None:
        return self._indices.get(str(image_id))

    def url(self, image_id: ImageId, pixels: int, quality: int = 80) -> str | None:
        """None if the data set lacks the image, or its photo."""
        if (index := self.index(image_id)) is None:
            return None
        example, file = self.dataset.examples[index], io.BytesIO()
        if self.dataset.source.kind == "scenes":
            photo = scene_picture(example.key).resize((pixels, pixels), Image.Resampling.BICUBIC)
        elif example.photo and (path := self.dataset.photo(index)).exists():
            with Image.open(path) as kept:
                kept.thumbnail((pixels, pixels))
                photo = kept.copy()
        else:
            return None
        photo.save(file, "JPEG", quality=quality, optimize=True)
        return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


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


def _percents(shares: Sequence[float] | np.ndarray) -> list[Any]:
    return (100 * np.asarray(shares, float)).clip(0, 100).round(1).tolist()


def _rectangles(boxes: Sequence[Any] | np.ndarray) -> list[list[float]]:
    """Left, top, width and height."""
    corners = np.reshape(boxes, (-1, 4)).clip(0, 1)
    return _percents(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]))


def _overlay(found: Explanation) -> dict[str, Any]:
    """Places are in hundredths of the image's sides, and weights of each word's largest."""
    light = found.attention / found.attention.max(axis=1, keepdims=True)
    shown = np.sort(np.argsort(-light.max(axis=0), kind="stable")[:MOST_BOXES])
    percents = (100 * light[:MOST_WORDS, shown]).round().astype(int).tolist()
    return {
        "aspect": round(float(np.clip(found.size[0] / found.size[1], 0.5, 3)), 3),
        "boxes": _rectangles(found.boxes[shown]),
        "words": list(zip(found.words, percents, strict=False)),
        "objects": [(*_rectangles(box), text) for box, text in names(found.graph)],
        "edges": [
            {
                "ends": _percents([*edge.start, *edge.end]),
                "middle": _percents(np.mean([edge.start, edge.end], axis=0)),
                "opacity": round(edge.strength, 2),
                "name": edge.name,
            }
            for edge in main_edges(found.graph)
        ],
    }


def gallery(
    captioner: RegionCaptioner, pictures: Pictures, ranking: Sequence[Ranked]
) -> dict[str, list[dict[str, Any]]]:
    """Of the images that the data set still has, since attention needs their features."""
    ranked = [one for one in reversed(ranking) if pictures.index(one.id) is not None]
    order, each = np.arange(len(ranked)), min(EACH, len(ranked) // 3)
    middle = np.random.default_rng(0).permutation(order[each : len(order) - each])
    groups = {"Best": order[:each], "Worst": order[::-1][:each], "Random": middle[:EACH]}
    if not (places := np.concatenate(list(groups.values())).tolist()):
        return {}
    indices: list[Any] = [pictures.index(ranked[n].id) for n in places]
    stream = ImageFeatures(pictures.dataset, captioner.features).stream(indices)
    regions, captions = [found for _, found in stream], [ranked[n].caption for n in places]
    explained = dict(zip(places, explain(captioner, regions, captions), strict=True))
    ids = {id_hash(example.id): example.id for example in pictures.dataset.examples}

    def card(place: int) -> dict[str, Any]:
        one, found = ranked[place], explained[place]
        return _overlay(found) | {
            "id": one.id,
            "cider": one.cider,
            "photo": pictures.url(one.id, PHOTO_PIXELS) if found.placed else None,
            "placed": found.placed,
            "references": one.references[:MOST_REFERENCES],
            "neighbours": [
                (ids[one], pictures.url(ids[one], THUMBNAIL_PIXELS))
                for one in found.neighbours
                if one in ids
            ],
        }

    return {title: list(map(card, group.tolist())) for title, group in groups.items() if len(group)}
