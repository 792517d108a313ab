"""The report's best, worst and random results. Every part has a limit, and so the file has one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.explanation import Explanation, explain
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.models.encoders.spatial import LABEL_NAMES, SELF
from dgcn_jax.report.pictures import Pictures
from dgcn_jax.report.ranking import Ranked
from dgcn_jax.saved.training_record import id_hash

EACH, PHOTO_PIXELS, THUMBNAIL_PIXELS = 6, 384, 80
MOST_WORDS, MOST_BOXES, MOST_REFERENCES = 100, 100, 8
EDGES_OF_A_REGION, MOST_EDGES = 4, 200


def _edges(found: Explanation, boxes: np.ndarray) -> list[dict[str, Any]]:
    """Each region's strongest edges or, of equal ones, its shortest. All would hide the photo."""
    if found.edges is None:
        return []
    labelled, centres = found.edges.dtype.kind == "i", (boxes[:, :2] + boxes[:, 2:]) / 2
    weights, chosen = (found.edges < SELF if labelled else found.edges).astype(float), {}
    for receiver, row in enumerate(weights):
        distance = np.linalg.norm(centres - centres[receiver], axis=1)
        for sender in np.lexsort((distance, -row))[:EDGES_OF_A_REGION]:
            if row[sender] > 0:
                chosen[min(receiver, sender), max(receiver, sender)] = row[sender]
    return [
        {
            "ends": [*centres[a].round(1).tolist(), *centres[b].round(1).tolist()],
            "opacity": round(chosen[a, b] / weights.max(), 2),
            "name": LABEL_NAMES[found.edges[a, b]] if labelled else f"weight {chosen[a, b]:.2f}",
        }
        for a, b in sorted(chosen, key=lambda pair: -chosen[pair])[:MOST_EDGES]
    ]


def _overlay(found: Explanation) -> dict[str, Any]:
    """Boxes are in hundredths of the image's sides, and weights of each word's largest."""
    boxes = (100 * found.boxes.astype(float) / np.tile(found.size, 2)).clip(0, 100)
    light = found.attention / found.attention.max(axis=1, keepdims=True)
    shown = np.sort(np.argsort(-light.max(axis=0), kind="stable")[:MOST_BOXES])
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).round(1)
    percents = (100 * light[:MOST_WORDS, shown]).round().astype(int).tolist()
    return {
        "aspect": round(float(np.clip(found.size[0] / found.size[1], 0.5, 3)), 3),
        "boxes": [(rectangles[i].tolist(), found.labels[i] if found.labels else "") for i in shown],
        "words": list(zip(found.words, percents, strict=False)),
        "edges": _edges(found, boxes),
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
    names = {id_hash(example.id): example.id for example in pictures.dataset.examples}

    def card(place: int) -> dict[str, Any]:
        one, found = ranked[place], explained[place]
        return _overlay(found) | {
            "id": one.id,
            "cider": one.cider,
            "photo": pictures.url(one.id, PHOTO_PIXELS) if found.placed else None,
            "placed": found.placed,
            "references": one.references[:MOST_REFERENCES],
            "neighbours": [
                (names[one], pictures.url(names[one], THUMBNAIL_PIXELS))
                for one in found.neighbours
                if one in names
            ],
        }

    return {title: list(map(card, group.tolist())) for title, group in groups.items() if len(group)}
