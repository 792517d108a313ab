"""The captions that a model wrote, in any layout that references can have."""

import dataclasses
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.containers import read_file
from dgcn_jax.readers.captions.merging import check_length
from dgcn_jax.readers.captions.reading import nothing_in
from dgcn_jax.readers.captions.tables import CaptionOptions
from dgcn_jax.values import Skipped


def read_result_captions(path: Path, options: CaptionOptions) -> list[tuple[str, str]]:
    """Each caption as it is written, after its image's id.

    What references would skip is an error here, since leaving a result out moves the scores.
    """
    options = dataclasses.replace(options, split_column="", purpose="results")
    found = []
    for row in read_file(path, options):
        if isinstance(row, Skipped):
            raise DgcnError(f"{path} has a {row.reason}: {row.item}. Correct or remove it.")
        for caption in row.image.captions:
            check_length(caption, row.origin)
            found.append((str(row.image.id), caption))
    if not found:
        raise nothing_in([path], "results", [])
    return found
