"""A data set of imported features in a made-up language, in which some captions are wrong."""

import numpy as np

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.values import CaptionedImage, Regions

SUBJECTS = [f"{a}{b}ка" for a in "бвгдж" for b in "аеиоу"]
LOOKS = np.random.default_rng(0).normal(size=(len(SUBJECTS), 64))


def write_subjects(folder, wrong=(), images=100, held_out=10, unchecked=()):
    """Image n shows subject n % 25. Those in `wrong` have the caption of another subject."""
    random, rows = np.random.default_rng(1), []
    with writing(folder, Source("imported")) as writer:
        for n in range(images + held_out):
            features = LOOKS[n % len(SUBJECTS)] + random.normal(0, 0.3, (3, 64))
            writer.shards.add(f"{n:03d}", "", Regions(features))
            subject = SUBJECTS[(n + (n in wrong) * (1 + n // 7 % 24)) % len(SUBJECTS)]
            split = "train" if n < images else "val"
            captions = (f"Это {subject}.",)
            rows.append(CaptionedImage(f"{n:03d}", captions, split=split, unchecked=n in unchecked))
        writer.shards.finish()
        writer.commit([(row, writer.shards.stored[row.id]) for row in rows])
    return Dataset(folder)
