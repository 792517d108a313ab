"""Plants wrong captions in a data set, and says how many of them each of the audit's scorers finds.

Half come from a random photo, and half from the photo's nearest neighbour. Where it can be, a
planted caption is one that its own photo does not keep, so that no duplicate gives it away.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

from dgcn_jax.auditing.scorers import PairScorers
from dgcn_jax.data.store import UNUSED, Dataset
from dgcn_jax.retrieval.neighbours import Index

KINDS = ("random", "nearest")


def draw(
    dataset: Dataset, images: np.ndarray, each: int, share: float, seed: int
) -> tuple[list[list[str]], list[dict[str, str]]]:
    """The first `each` captions of the `images`, with a `share` replaced, and a list of those."""
    random, examples = np.random.default_rng(seed), [dataset.examples[n] for n in images]
    captions = [list(example.captions[:each]) for example in examples]
    pairs = [(photo, place) for photo, own in enumerate(captions) for place in range(len(own))]
    vectors = dataset.nodes(by_embedding=True)[0][images]
    nearest = Index(vectors).nearest(vectors, 1, np.arange(len(images)))[:, 0]
    planted = []
    for number, pair in enumerate(random.permutation(len(pairs))[: round(share * len(pairs))]):
        (photo, place), kind = pairs[pair], KINDS[number % 2]
        other = (photo + random.integers(1, len(images))) % len(images)
        offered = examples[nearest[photo] if kind == "nearest" else other].captions
        captions[photo][place] = text = str(random.choice(offered[each:] or offered))
        planted.append({"image": examples[photo].key, "caption": text, "kind": kind})
    return captions, planted


def figures(kinds: list[str | None]) -> dict[str, float]:
    """`kinds` are worst first, and None for a pair that was left alone."""
    is_wrong = np.array([kind is not None for kind in kinds])
    precision = is_wrong.cumsum() / np.arange(1, len(kinds) + 1)
    worst = kinds[: is_wrong.sum()]
    return {
        "found": float(is_wrong[: len(worst)].mean()),
        **{f"found_{kind}": worst.count(kind) / kinds.count(kind) for kind in KINDS},
        "average_precision": float(precision[is_wrong].mean()),
    }


def one_draw(
    dataset: Dataset, photos: int, each: int, share: float, seed: int
) -> dict[str, dict[str, float]]:
    """The figures of each order, on the first training `photos`."""
    images, others = np.split(dataset.split("train"), [photos])
    captions, planted = draw(dataset, images, each, share, seed)
    keys = [dataset.examples[image].key for image in images]
    scorers = PairScorers(
        dataset.moving(others, UNUSED).with_captions(dict(zip(keys, captions, strict=True)))
    )
    wrong = {(one["image"], one["caption"]): one["kind"] for one in planted}
    pairs = zip(scorers.image, scorers.captions, strict=True)
    kinds = [wrong.get((dataset.examples[image].key, text)) for image, text in pairs]
    words, siglip = scorers.by_words, scorers.by_siglip()
    orders: dict[str, list] = {"audit": [words, siglip], "words": [words]}
    orders |= {} if siglip is None else {"SigLIP": [siglip]}
    return {
        name: figures([kinds[pair] for pair in np.argsort(scorers.best(*fits))])
        for name, fits in orders.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="from `dgcn prepare`")
    parser.add_argument("--photos", type=int, default=1000, help="of the training split")
    parser.add_argument("--captions", type=int, default=1, help="kept for each of them")
    parser.add_argument("--share", type=float, default=0.1, help="of those that are replaced")
    parser.add_argument("--draws", type=int, default=5)
    flags = parser.parse_args()
    dataset, seeds = Dataset(flags.data), range(1, 1 + flags.draws)
    draws = [one_draw(dataset, flags.photos, flags.captions, flags.share, seed) for seed in seeds]
    for name, first in draws[0].items():
        means = (f"{key} {np.mean([one[name][key] for one in draws]):.3f}" for key in first)
        print(f"{name}: {', '.join(means)}")
    if "SigLIP" in draws[0] and len(draws) > 1:
        words, siglip = (
            [x[name]["average_precision"] for x in draws] for name in ("words", "SigLIP")
        )
        low, high = stats.ttest_rel(words, siglip).confidence_interval()
        print(f"words less SigLIP: {(low + high) / 2:+.3f} ({low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    main()
