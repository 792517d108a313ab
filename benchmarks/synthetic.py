"""A made-up data set of the paper's shapes, so that benchmarks need no network and no data."""

import itertools
import string
from pathlib import Path

import numpy as np

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.values import CaptionedImage, Regions

WIDTH, CAPTIONS = 2048, 5
LENGTHS = {
    7: 210,
    8: 4039,
    9: 5559,
    10: 5347,
    11: 3805,
    12: 2494,
    13: 1457,
    14: 833,
    15: 464,
    16: 277,
    17: 172,
    18: 111,
    19: 69,
    20: 177,
}
"""How many captions of COCO's val2017 have each number of words, with longer ones cut to 20."""


def write_dataset(folder: Path, images: int, words: int, regions: int = 36) -> Dataset:
    """Words follow Zipf's law, and each is used at least once if the captions have room."""
    random = np.random.default_rng(0)
    shares = np.array(list(LENGTHS.values())) / sum(LENGTHS.values())
    lengths = random.choice(list(LENGTHS), images * CAPTIONS, p=shares)
    zipf = 1 / np.arange(1, words + 1)
    tokens = random.choice(words, lengths.sum(), p=zipf / zipf.sum())
    tokens[:words] = np.arange(words)[: len(tokens)]
    names = np.array(
        ["qx" + "".join(x) for x in itertools.product(string.ascii_lowercase, repeat=3)]
    )
    captions = [
        " ".join(c) for c in np.split(names[random.permutation(tokens)], lengths.cumsum()[:-1])
    ]

    rows = []
    with writing(folder, Source("imported", files=("synthetic",))) as writer:
        for image in range(images):
            boxes = np.sort(random.uniform(0, 480, (regions, 2, 2)), axis=1).reshape(-1, 4)
            found = Regions(random.random((regions, WIDTH), np.float32), boxes, (640, 480))
            writer.shards.add(str(image), "", found)
            own = tuple(captions[CAPTIONS * image : CAPTIONS * (image + 1)])
            rows.append(CaptionedImage(image, own, split="train"))
        writer.shards.finish()
        writer.commit([(row, writer.shards.stored[str(row.id)]) for row in rows])
    return Dataset(folder)
