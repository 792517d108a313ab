"""The one loop from photos or features to captions, for the command and the Python API."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar

from PIL import Image

from dgcn_jax.captioning.description import Description
from dgcn_jax.captioning.template import DEFAULT, Template
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import is_blank
from dgcn_jax.values import NO_FACTS, ExtractorSpec, Facts, Regions

Key = TypeVar("Key")
Given = Path | Image.Image | Regions | DgcnError
"""A photo, features that the model has checked, or why an image is neither."""
UNNAMED = "that was given"


class Describer(Protocol):
    """What captioning needs of a model."""

    @property
    def identity(self) -> str: ...

    @property
    def options(self) -> object:
        """All else that decides a caption. Its `repr` goes into the marks."""

    @property
    def reads_facts(self) -> bool:
        """Whether `Regions.facts` bear on its captions."""

    def extractor(self, weights: Path | None) -> ExtractorSpec: ...

    def check(self, regions: Regions) -> Regions: ...

    def describe(
        self, images: Iterable[tuple[Key, Any]], count: int = 1
    ) -> Iterator[tuple[Key, Description]]:
        """In order. It takes what `PhotoReader` or `check` gave."""


def _refuse_blank(name: str, photo: Image.Image) -> None:
    if is_blank(photo):
        raise DgcnError("The picture is blank, so it gets no caption.")


class PhotoReader:
    """The one place where photos become a model's input."""

    def __init__(self, model: Describer, weights: Path | None) -> None:
        self._spec = functools.cache(lambda: model.extractor(weights))

    def check(self) -> None:
        """Raises if the model takes no photos. No network is loaded."""
        self._spec()

    @functools.cached_property
    def _extractor(self) -> Any:
        from dgcn_jax.pretrained.extractor import Extractor

        return Extractor(self._spec())

    def warm_up(self) -> None:
        self._extractor.warm_up()

    def inputs(self, images: Iterable[tuple[Key, Given]]) -> Iterator[tuple[Key, Any]]:
        """Each image as the model takes it, or a DgcnError, in order."""
        keys: collections.deque[Key] = collections.deque()

        def photos(group: Iterable[tuple[Key, Given]]) -> Iterator[tuple[str, Given]]:
            for key, photo in group:
                keys.append(key)
                yield UNNAMED, photo

        groups = itertools.groupby(images, lambda pair: isinstance(pair[1], Path | Image.Image))
        for are_photos, group in groups:
            if are_photos:
                read = self._extractor.extract(photos(group), _refuse_blank)
                yield from ((keys.popleft(), found) for _, found in read)
            else:
                yield from group


def template_for(model: Describer, given: str | None, has_facts: bool) -> Template | None:
    """Facts that the model cannot read stand beside its caption."""
    if given is None and has_facts and not model.reads_facts:
        given = DEFAULT
    return None if given is None else Template(given)


def describe_all(
    model: Describer,
    reader: PhotoReader,
    images: Iterable[tuple[Key, Given]],
    count: int,
    facts_of: Callable[[Key], Facts] = lambda _: NO_FACTS,
) -> Iterator[tuple[Key, Any, Description | DgcnError]]:
    """Each image's key, input and result, in order. A bad image costs no other its caption."""

    def with_facts(key: Key, found: Any) -> tuple[Key, Any]:
        facts = NO_FACTS if isinstance(found, DgcnError) else facts_of(key)
        return key, dataclasses.replace(found, facts=facts) if facts else found

    inputs, ahead = itertools.tee(itertools.starmap(with_facts, reader.inputs(images)))
    described = model.describe((x for x in ahead if not isinstance(x[1], DgcnError)), count)
    for key, found in inputs:
        yield key, found, found if isinstance(found, DgcnError) else next(described)[1]
