"""The loop from photos to captions, on a Ray cluster. The driver places no weights."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from dgcn_jax.captioning.bank_model import BankCaptioner
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.loading import AnyCaptioner, load
from dgcn_jax.captioning.loop import UNNAMED, Given, Key, PhotoReader, describe_all
from dgcn_jax.cluster.connection import connect
from dgcn_jax.cluster.folders import SentFolder
from dgcn_jax.cluster.pool import Work, spread
from dgcn_jax.decoding.options import SearchOptions
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import as_shown
from dgcn_jax.saved.model_folder import HEADER, model_location, read_model_header
from dgcn_jax.saved.training_record import TrainingRecord
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.values import Facts


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """All that a worker needs to caption as the driver's model would."""

    models: Sequence[SentFolder]
    base: SentFolder | str | Path | None
    weights: SentFolder | Path | None
    allow_import: bool
    options: SearchOptions
    records: Sequence[TrainingRecord | None]
    """They lie outside the models' folders, and stay off the nodes' disks."""
    count: int

    def load(self) -> Work:
        base, weights = _place(self.base), _place(self.weights)
        model = load(
            *map(_place, self.models), base=base, allow_import=self.allow_import, lazy=True
        )
        if isinstance(model, BankCaptioner):
            changes = vars(self.options).items() - vars(model.options).items()
            model = model.using(**dict(changes))
        else:
            pairs = zip(model.models, self.records, strict=True)
            members = [dataclasses.replace(one, record=record) for one, record in pairs]
            model = RegionCaptioner(members, model.generator, self.options)
        return functools.partial(self._describe, model, PhotoReader(model, weights))

    def _describe(self, model: AnyCaptioner, reader: PhotoReader, items: list[Any]) -> list[Any]:
        images = ((facts, given) for given, facts in items)
        return [one for _, _, one in describe_all(model, reader, images, self.count, lambda x: x)]


def _place(given: Any) -> Any:
    return given.copy if isinstance(given, SentFolder) else given


def _sent_model(folder: Path) -> SentFolder:
    return SentFolder.of(folder, [HEADER, *read_model_header(folder, check_files=False)["files"]])


def _sendable(given: Given) -> Given:
    """Its owner may close or change an open photo once we ask for the next."""
    try:
        return as_shown(given, UNNAMED) if isinstance(given, Image.Image) else given
    except DgcnError as error:
        return DgcnError(*error.args)


class Workers:
    """The arguments are those of `load`, with the cluster's address and the extractor's place."""

    def __init__(
        self,
        address: str,
        *locations: str | Path,
        base: str | Path | None = None,
        weights: Path | None = None,
        allow_import: bool = False,
        **search: Any,
    ) -> None:
        connect(address)
        self._folders = [model_location(str(one)) for one in locations]
        self._base, self._weights, self._allow_import = base, weights, allow_import
        self.model = load(*self._folders, base=base, allow_import=allow_import, lazy=True, **search)

    @functools.cached_property
    def _sources(self) -> tuple[list[SentFolder], Any, Any]:
        """Where a worker finds the models, their base and their extractor."""
        model, base = self.model, None
        weights: SentFolder | Path | None = self._weights
        if isinstance(model, BankCaptioner):
            own = [model.extractor(self._weights)]
        else:
            if spec := model.model.definition.base:
                hub_name = f"{spec.weights}@{spec.revision}"
                base = SentFolder.of_weights(spec) or (self._base if self._folders else hub_name)
            sources = () if model.model.definition.tuned else model.model.prepared_features.values()
            own = [x.extractor.located(self._weights) for x in sources if x.extractor]
        with contextlib.suppress(DgcnError):  # Features need no extractor. A photo will say so.
            weights = next(map(SentFolder.of_weights, own), None) or weights
        return [_sent_model(local_copy(folder)) for folder in self._folders], base, weights

    def describe_all(
        self,
        options: Any,
        images: Iterable[tuple[Key, Given]],
        count: int,
        facts_of: Callable[[Key], Facts],
    ) -> Iterator[tuple[Key, None, Description | DgcnError]]:
        """As `describe_all`, with these search `options`. The model's inputs are not sent back."""
        models, base, weights = self._sources
        records = [] if isinstance(self.model, BankCaptioner) else self.model.records
        recipe = _Recipe(models, base, weights, self._allow_import, options, records, count)
        items = ((key, (_sendable(given), facts_of(key))) for key, given in images)
        folders = [x for x in (*models, base, weights) if isinstance(x, SentFolder)]
        for key, one in spread(recipe.load, items, options.batch_images, folders):
            yield key, None, one
