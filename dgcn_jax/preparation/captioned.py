"""The captioned images of a data set that is being prepared."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.options import SplitOptions
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.readers.captions.unchecked import only_checked
from dgcn_jax.readers.matching import name_of
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.values import CaptionedImage, Skipped


def read_with_splits(
    paths: Sequence[Path],
    options: CaptionOptions,
    splits: SplitOptions,
    photos: Photos,
    notes: list[str],
) -> tuple[list[CaptionedImage], list[Skipped]]:
    """A model's unchecked captions are left out, unless they are wanted for training."""
    images, skipped = read_captions(paths, options, photos, notes)
    if splits.val_captions or splits.test_captions:
        by_id = {i.id: dataclasses.replace(i, split=i.split or "train") for i in images}
        for split, files in (("val", splits.val_captions), ("test", splits.test_captions)):
            held, more = read_captions(files, options, photos, notes) if files else ([], [])
            skipped += more
            for image in held:
                if image.id in by_id and not by_id[image.id].unchecked:
                    raise DgcnError(
                        f"Image {image.id} is in `{split}_captions`, and in another caption file "
                        "too. An image belongs to one split."
                    )
                by_id[image.id] = dataclasses.replace(image, split=split)
        images = list(by_id.values())
    if splits.train_on_unchecked:
        return images, skipped
    advice = "To train on them as they are, give `train_on_unchecked`."
    checked = only_checked(images, skipped, f" {advice}")
    if count := len(images) - len(checked):
        notes.append(f"Left out {count:,} captions of a model's that nobody has checked. {advice}")
    return checked, skipped


def without_wordless(
    images: Sequence[CaptionedImage], skipped: list[Skipped]
) -> list[CaptionedImage]:
    kept = []
    for image in images:
        wordless = [caption for caption in image.captions if not tokenize(caption)]
        skipped += [Skipped("caption with no words", name_of(image), text) for text in wordless]
        if captions := tuple(text for text in image.captions if text not in wordless):
            kept.append(dataclasses.replace(image, captions=captions))
    if not kept:
        raise DgcnError(f"No caption has a word in it. The first is {images[0].captions[0]!r}.")
    return kept
