"""A data set's regions as a model takes them: as stored, or from its own network."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.smolvlm.kept_tokens import KeptTokens
from dgcn_jax.pretrained.weights import SMOLVLM
from dgcn_jax.values import CaptionedImage, Regions


def regions_for(
    source: Source, dataset: Dataset, indices: Iterable[int]
) -> Iterator[tuple[int, Regions]]:
    """The stored regions, or what a base or a fine-tuned extractor finds in the kept photos."""
    if source.extractor is None or source.matches(dataset.source):
        yield from ((index, dataset.regions(index)) for index in indices)
        return
    if source.extractor.name == SMOLVLM:
        wanted = list(indices)
        tokens = KeptTokens(dataset, source.extractor, wanted).complete()
        yield from ((index, tokens.regions(index)) for index in wanted)
        return
    from dgcn_jax.pretrained.extractor import Extractor

    for key, found in Extractor(source.extractor).extract(
        (str(i), dataset.photo(i)) for i in indices
    ):
        if isinstance(found, DgcnError):
            raise found
        yield int(key), dataclasses.replace(dataset.regions(int(key)), features=found.features)


def extract_again(source: Source, dataset: Dataset, folder: Path) -> Dataset:
    """The same images, captions and splits in `folder`, with a fine-tuned extractor's features."""
    examples = dataset.examples
    with writing(folder, source) as writer:
        missing = [
            i for i, example in enumerate(examples) if example.key not in writer.shards.stored
        ]
        stream = regions_for(source, dataset, missing)
        for index, regions in tqdm(stream, "Extracting again", len(missing), unit="photo", delay=2):
            writer.shards.add(examples[index].key, examples[index].photo, regions)
        writer.shards.finish()
        writer.commit(
            [
                (
                    CaptionedImage(e.id, tuple(e.captions), split=e.split, facts=e.facts),
                    writer.shards.stored[e.key],
                )
                for e in examples
            ]
        )
    return Dataset(folder)
