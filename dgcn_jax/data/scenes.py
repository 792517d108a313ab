"""The built-in scenes: coloured shapes, with captions that say how two of them lie.

A region's feature is its box's pixels, scaled to a thumbnail, and regions come in random order.
Only the boxes, and so only the object graph, can tell "left of" from "right of".
"""

import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import writing
from dgcn_jax.values import CaptionedImage, Regions

SIDE, THUMBNAIL, CAPTIONS = 128, 8, 5
COLOURS = {
    "red": (220, 50, 47),
    "green": (60, 160, 70),
    "blue": (40, 100, 220),
    "yellow": (240, 200, 30),
    "purple": (140, 70, 180),
    "black": (30, 30, 30),
}
SHAPES = ("circle", "square", "triangle", "diamond")
RELATIONS = {
    "left": ("left of", "to the left of"),
    "right": ("right of", "to the right of"),
    "above": ("above", "over"),
    "below": ("below", "under"),
}
TEMPLATES = ("a {} is {} a {}", "a {} {} a {}", "there is a {} {} a {}", "the {} lies {} the {}")


@dataclasses.dataclass(frozen=True)
class Scene:
    picture: Image.Image
    regions: Regions
    captions: tuple[str, ...]


def _offset(box: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (box[:2] + box[2:] - other[:2] - other[2:]) / 2


def relation(box: np.ndarray, other: np.ndarray) -> str:
    """How `box` lies to `other`, along the axis on which their centres differ more."""
    right, down = _offset(box, other)
    if abs(right) >= abs(down):
        return "right" if right > 0 else "left"
    return "below" if down > 0 else "above"


def _place(random: np.random.Generator, count: int) -> np.ndarray:
    """Boxes in a chain, each beside, above or below the one before it, and none touching."""
    steps = random.integers(4, size=count - 1)
    while count == 3 and abs(steps[0] - steps[1]) == 2:
        steps[1] = random.integers(4)
    directions = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])[steps]
    centres = np.cumsum([(0, 0), *directions * 40], axis=0) + random.integers(-4, 5, (count, 2))
    radii = random.integers(9, 16, (count, 1))
    boxes = np.hstack([centres - radii, centres + radii])
    shift = random.integers(-boxes[:, :2].min(axis=0), SIDE - boxes[:, 2:].max(axis=0))
    return boxes + np.tile(shift, 2)


def _draw(random: np.random.Generator, names: list[str], boxes: np.ndarray) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), (245, 245, 240))
    pen = ImageDraw.Draw(picture)
    for name, (left, top, right, bottom) in zip(
        names, (boxes - (0, 0, 1, 1)).tolist(), strict=True
    ):
        colour, shape = name.split()
        fill = tuple((COLOURS[colour] + random.integers(-15, 16, 3)).tolist())
        x, y = (left + right) / 2, (top + bottom) / 2
        if shape == "circle":
            pen.ellipse((left, top, right, bottom), fill)
        elif shape == "square":
            pen.rectangle((left, top, right, bottom), fill)
        elif shape == "triangle":
            pen.polygon([(x, top), (right, bottom), (left, bottom)], fill)
        else:
            pen.polygon([(x, top), (right, y), (x, bottom), (left, y)], fill)
    return picture


def make_scene(number: int) -> Scene:
    """The same number gives the same scene. A run of N scenes has those from 0 to N - 1."""
    random = np.random.default_rng(number)
    count = int(random.integers(2, 4))
    colours = random.choice(list(COLOURS), count, replace=False)
    names = [f"{colour} {random.choice(SHAPES)}" for colour in colours]
    boxes = _place(random, count)
    picture = _draw(random, names, boxes)

    adjacent = [(a, b) for a, b in itertools.permutations(range(count), 2) if abs(a - b) == 1]
    captions = []
    for a, b in random.choice(adjacent, CAPTIONS):
        phrase = random.choice(RELATIONS[relation(boxes[a], boxes[b])])
        captions.append(str(random.choice(TEMPLATES)).format(names[a], phrase, names[b]))

    order = random.permutation(count)
    thumbnails = [picture.crop(box).resize((THUMBNAIL, THUMBNAIL)) for box in boxes[order].tolist()]
    features = np.array(thumbnails).reshape(count, -1) / 255
    labels = tuple(names[i] for i in order)
    regions = Regions(features, boxes[order].astype(np.float32), picture.size, labels)
    return Scene(picture, regions, tuple(captions))


def scene_picture(key: str) -> Image.Image:
    return make_scene(int(key.removeprefix("scene-"))).picture


def write_scenes(folder: Path, count: int) -> None:
    """Stores `count` scenes, a tenth each for validation and test."""
    images = []
    with writing(folder, Source("scenes")) as writer:
        for number in tqdm(range(count), "Drawing scenes", unit="scene", delay=2, leave=False):
            scene, key = make_scene(number), f"scene-{number:06d}"
            if key not in writer.shards.stored:
                writer.shards.add(key, str(number), scene.regions)
            split = {8: "val", 9: "test"}.get(number % 10, "train")
            images.append(CaptionedImage(key, scene.captions, split=split))
        writer.shards.finish()
        writer.commit([(image, writer.shards.stored[str(image.id)]) for image in images])


_NAME = f"((?:{'|'.join(COLOURS)}) (?:{'|'.join(SHAPES)}))"
_PHRASES = {phrase: name for name, phrases in RELATIONS.items() for phrase in phrases}
_CLAIM = re.compile(f"{_NAME} (?:is |lies )?({'|'.join(_PHRASES)}) (?:a|the) {_NAME}")


def states_true_relation(caption: str, regions: Regions) -> bool:
    """Whether the caption names two of the scene's objects and says rightly how they lie."""
    claim = _CLAIM.search(caption)
    if claim is None or regions.boxes is None:
        return False
    first, phrase, second = claim.groups()
    boxes = dict(zip(regions.labels, regions.boxes, strict=True))
    if first == second or first not in boxes or second not in boxes:
        return False
    return relation(boxes[first], boxes[second]) == _PHRASES[phrase]
