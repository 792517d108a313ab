"""What result files, text sidecars and metadata have in common."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from dgcn_jax.records.origins import Photo
from dgcn_jax.records.record import Record

log = logging.getLogger(__name__)

NAMES_SHOWN = 100


class Store(Protocol):
    """Where records are kept. Each method raises DgcnError or OSError for that photo alone."""

    def wants(self, photo: Photo, recipe: str) -> bool:
        """Whether a draft from this recipe is missing here, and may be written."""

    def put(self, photo: Photo, record: Record, details: Mapping[str, Any]) -> None:
        """Writes it wherever `may_replace` allows. `details` are for a file with room for them."""

    def get(self, photo: Photo) -> Record:
        """What may be copied on. It is missing if it may be of another picture."""

    def report(self) -> None:
        """Names the photos whose captions were left as a person wrote them."""


class Named:
    """Photos that a summary counts, and names the first of."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def add(self, name: object) -> None:
        self._names[str(name)] = None

    def __len__(self) -> int:
        return len(self._names)

    def __str__(self) -> str:
        more = len(self) - NAMES_SHOWN
        return ", ".join(list(self._names)[:NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)


def report_kept(where: str | Path, kept: Named, changed: Named, how_to_confirm: str) -> None:
    if kept:
        log.info(f"Left what a person wrote or dropped in {where}, for {len(kept):,}: {kept}.")
    if changed:
        log.warning(
            f"The picture has changed since a person captioned it in {where}, for "
            f"{len(changed):,}: {changed}. Each caption is kept there, and copied nowhere. If it "
            f"still fits, {how_to_confirm}."
        )
