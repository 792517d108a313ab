"""Sentences without their images, from any caption file or from plain lines of text."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.containers import read_file
from dgcn_jax.readers.captions.merging import cleaned
from dgcn_jax.readers.captions.reading import log_skipped, nothing_in
from dgcn_jax.readers.captions.tables import CaptionOptions, Mention
from dgcn_jax.readers.captions.unchecked import UNCHECKED
from dgcn_jax.readers.names import is_photo
from dgcn_jax.values import Skipped

log = logging.getLogger(__name__)


def read_sentences(paths: Sequence[Path], options: CaptionOptions) -> list[str]:
    """The distinct sentences, in the order of the files, less those of val and test splits."""
    options = dataclasses.replace(options, purpose="sentences")
    sentences: dict[str, None] = {}
    skipped: list[Skipped] = []
    held_out = 0
    for path in paths:
        rows = list(read_file(path, options))
        skipped += [row for row in rows if isinstance(row, Skipped)]
        found = [row for row in rows if isinstance(row, Mention)]
        texts = [text for row in found for text in row.image.captions]
        if len(texts) < 2 * sum(map(is_photo, texts)):
            raise DgcnError(f"{path} lists the file names of photos, not sentences.")
        # An image's split may be given apart from its captions.
        held = {row.image.id for row in found if row.image.split in ("val", "test")}
        for row in found:
            if row.image.id in held:
                held_out += len(row.image.captions)
            elif row.image.unchecked:
                skipped.append(Skipped(UNCHECKED, row.origin))
            else:
                sentences.update(dict.fromkeys(cleaned(row, skipped)))
    log_skipped(skipped)
    if held_out:
        log.info(f"Left out {held_out:,} sentences of val and test splits.")
    if not sentences:
        raise nothing_in(paths, "sentences" + " outside val and test" * bool(held_out), skipped)
    return list(sentences)
