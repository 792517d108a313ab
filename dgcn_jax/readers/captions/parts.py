"""Which of a JSON file's lists, or of a workbook's sheets, hold the captions."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.mentions import Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import split_in

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    name: str
    fit: int
    """As `columns.fit` rates it."""
    size: int
    table: Callable[[], Table]
    """Raises DgcnError if the columns are in doubt."""


def choose(parts: Sequence[Part], path: Path, options: CaptionOptions) -> list[Part]:
    """The parts named in --records, else the one that fits best, else those named after splits."""

    def doubt(problem: str, among: Sequence[Part]) -> DgcnError:
        flag = options.flag("records")
        return DgcnError(f"{path} {problem} {_listing(among)}. Name those to read with {flag}.")

    wanted = [name.casefold() for name in options.records]
    if named := [part for part in parts if part.name.casefold() in wanted]:
        return named
    if wanted and len(parts) > 1:
        raise doubt(f"has no {options.records[0]!r}, only", parts)
    best = max(parts, key=lambda part: (part.fit, part.size))
    rivals = [part for part in parts if part.fit == best.fit] if best.fit else [best]
    if best.fit and all(split_in(part.name) for part in rivals):
        rivals = [part for part in parts if part.fit and split_in(part.name)]
    elif len(rivals) > 1:
        raise doubt("could have its captions in", rivals)
    chosen = set(rivals)
    if others := [part for part in parts if part not in chosen]:
        log.info(f"Reading {_listing(rivals)} of {path}, and not {_listing(others)}.")
    return rivals


def with_splits(parts: Sequence[Part], options: CaptionOptions) -> Iterator[Table]:
    for part in parts:
        split = None if options.split_column == "" else split_in(part.name)
        yield dataclasses.replace(part.table(), split=split)


def _listing(parts: Sequence[Part]) -> str:
    return ", ".join(f"{part.name!r:.60}" for part in parts[:10]) + " and more" * (len(parts) > 10)
