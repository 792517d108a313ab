"""Plants wrong captions in a copy of a data set, and says how many of them an audit finds.

Half come from a random photo, and half from the photo's nearest neighbour. Where it can be, a
planted caption is one that its own photo does not keep, so that no duplicate gives it away.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path

import numpy as np

from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.retrieval.neighbours import Index
from dgcn_jax.values import CaptionedImage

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


def plant(flags: argparse.Namespace) -> None:
    dataset = Dataset(flags.data)
    training = dataset.split("train")[flags.skip :][: flags.photos]
    captions, planted = draw(dataset, training, flags.captions, flags.share, flags.seed)
    chosen = dict(zip(training.tolist(), captions, strict=True))
    chosen |= {n: list(dataset.examples[n].captions) for n in dataset.split("val")[: flags.val]}
    with writing(flags.out, dataset.source) as writer:
        images, photos = [], {}
        for index, texts in chosen.items():
            example = dataset.examples[index]
            writer.shards.add(example.key, "copy", dataset.regions(index))
            images.append(CaptionedImage(example.id, tuple(texts), example.key, example.split))
            if example.photo:
                photos[example.key] = example.photo
                (flags.out / example.photo).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(dataset.photo(index), flags.out / example.photo)
        writer.shards.finish()
        writer.commit([(one, writer.shards.stored[str(one.file_name)]) for one in images], photos)
    (flags.out / "planted.json").write_text(json.dumps(planted, indent=1))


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


def score(flags: argparse.Namespace) -> None:
    planted = json.loads((flags.data / "planted.json").read_text())
    kinds = {(one["image"], one["caption"]): one["kind"] for one in planted}
    with flags.audit.open(encoding="utf-8-sig", newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["split"] == "train"]
    orders = {"audit": [(row["image"], row["caption"]) for row in rows]}
    dataset = Dataset(flags.data)
    if dataset.source.embeds:
        orders["SigLIP's similarity"] = by_similarity(dataset)
    for name, pairs in orders.items():
        found = figures([kinds.get(pair) for pair in pairs])
        print(f"{name}: {', '.join(f'{key} {value:.3f}' for key, value in found.items())}")


def by_similarity(dataset: Dataset) -> list[tuple[str, str]]:
    """The baseline: training pairs by the cosine of the photo's and the caption's embeddings."""
    from dgcn_jax.features.sentences import sentence_vectors
    from dgcn_jax.pretrained.weights import checkpoint_of

    assert dataset.source.extractor
    pairs = [(n, text) for n in dataset.split("train") for text in dataset.examples[n].captions]
    images, texts = zip(*pairs, strict=True)
    vectors = sentence_vectors(checkpoint_of(dataset.source.extractor), texts).astype(np.float32)
    cosines = (dataset.nodes(by_embedding=True)[0][list(images)] * vectors).sum(axis=1)
    return [(dataset.examples[images[n]].key, texts[n]) for n in np.argsort(cosines)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    planting, scoring = commands.add_parser("plant"), commands.add_parser("score")
    planting.set_defaults(run=plant)
    planting.add_argument("data", type=Path)
    planting.add_argument("out", type=Path)
    planting.add_argument("--photos", type=int, default=1000, help="of the training split")
    planting.add_argument("--skip", type=int, default=0, help="training photos before those")
    planting.add_argument("--captions", type=int, default=1, help="kept for each of them")
    planting.add_argument("--val", type=int, default=1000, help="photos, copied as they are")
    planting.add_argument("--share", type=float, default=0.1, help="of the training captions")
    planting.add_argument("--seed", type=int, default=0)
    scoring.set_defaults(run=score)
    scoring.add_argument("data", type=Path, help="from `plant`")
    scoring.add_argument("audit", type=Path, help="from `dgcn audit`")
    flags = parser.parse_args()
    flags.run(flags)


if __name__ == "__main__":
    main()
