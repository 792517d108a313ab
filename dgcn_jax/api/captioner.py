"""A trained model, for use from Python."""

import copy
import dataclasses
import functools
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack

from tqdm import tqdm

from dgcn_jax.api.images import (
    Input,
    Photo,
    as_features,
    as_photo,
    as_picture,
    is_features,
    is_one_image,
)
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.description import Caption, Description, check_count
from dgcn_jax.captioning.explanation import explain
from dgcn_jax.captioning.loading import AnyCaptioner, load, with_attention
from dgcn_jax.captioning.loop import Given, PhotoReader, describe_all, template_for
from dgcn_jax.captioning.template import Template
from dgcn_jax.captioning.workers import Workers
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.readers.facts import own_facts
from dgcn_jax.report.neighbour_photos import NeighbourPhotos
from dgcn_jax.storage.files import location, locations, user_path
from dgcn_jax.values import NO_FACTS, Facts, Regions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")
EachFacts = Iterable[Facts | None] | None


class Controls(TypedDict, total=False):
    temperature: float | None
    top_p: float | None
    min_words: int | None
    max_words: int | None
    style: str | None
    prompt: str | None
    prefix: str | None
    banned: Sequence[str] | None
    no_repeat: int | None


class Search(Controls, total=False):
    search: str | None
    beam: int | None
    length_penalty: float | None
    samples: int | None
    seed: int | None


def _known(given: Mapping[str, Any], names: type) -> dict[str, Any]:
    if unknown := given.keys() - names.__annotations__.keys():
        choices = ", ".join(Search.__annotations__)
        raise DgcnError(f"There is no search option {min(unknown)}. They are {choices}.")
    return dict(given)


class Captioner:
    """Make one with `Captioner.load`.

    The `facts` of its methods are what is known of each image. A model that cannot read them has
    them put beside its caption, by the `template`.
    """

    def __init__(
        self,
        captioner: AnyCaptioner,
        weights: str | os.PathLike[str] | None,
        template: str | None = None,
        workers: Workers | None = None,
    ) -> None:
        self._captioner, self._workers = captioner, workers
        self._reader = PhotoReader(captioner, user_path(weights) if weights else None)
        self._template = template

    @functools.cached_property
    def _neighbours(self) -> NeighbourPhotos:
        return NeighbourPhotos(self._captioner.records[0])

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        weights: str | os.PathLike[str] | None = None,
        search: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
        allow_import: bool = False,
        base: str | os.PathLike[str] | None = None,
        template: str | None = None,
        ray: str | None = None,
        **controls: Unpack[Controls],
    ) -> Self:
        """Opens a run, a model's folder or OWNER/NAME on the model hub, or several as an ensemble.

        With no `path`, it is the pretrained SmolVLM2-500M, or another `base`. For a model, `base`
        and `weights` say where a local base and extractor now lie. `allow_import` lets a model
        import the encoder or decoder that it names. With `ray`, a cluster's address, lists of
        images are captioned there. The rest replace the model's own search.
        """
        given: dict[str, Any]
        given = {"search": search, "samples": samples, "seed": seed, **_known(controls, Controls)}
        given |= {"beam": beam, "length_penalty": length_penalty}
        models = [] if path is None else locations(path)
        if path is not None and not models:
            raise DgcnError("Give at least one model.")
        base = None if base is None else location(base)
        _check(template)
        given |= {"base": base, "allow_import": allow_import}
        if ray is None:
            return cls(load(*models, **given), weights, template)
        workers = Workers(ray, *models, weights=user_path(weights) if weights else None, **given)
        return cls(workers.model, weights, template, workers)

    def using(self, *, template: str | None = None, **search: Unpack[Search]) -> Self:
        """The same model with these changes to its search. Nothing is loaded again."""
        other = copy.copy(self)
        other._captioner = self._captioner.using(**_known(search, Search))
        _check(template)
        other._template = self._template if template is None else template
        return other

    def warm_up(self) -> Self:
        """Compiles now what later calls would wait for, with any batch size, prefix or prompt."""
        if self._captioner.features_from.extractor:
            self._reader.warm_up()
        if isinstance(self._captioner, RegionCaptioner):
            self._captioner.warm_up()
        return self

    def caption(self, image: Input, *, facts: Facts | None = None) -> str:
        return self._one(image, facts)[1].caption

    def caption_all(self, images: Iterable[Input], *, facts: EachFacts = None) -> list[str]:
        """In batches, which is faster than one at a time."""
        return [one.caption for one in self.describe(images, facts=facts)]

    def describe(
        self, images: Iterable[Input], n: int = 1, *, facts: EachFacts = None
    ) -> Iterator[Description]:
        """Each image's caption as it comes, with its confidence and up to `n` - 1 alternatives."""
        return map(_raising, self.stream(images, n, progress=False, facts=facts))

    def stream(
        self, images: Iterable[Input], n: int = 1, *, progress: bool = True, facts: EachFacts = None
    ) -> Iterator[Description | DgcnError]:
        """As `describe`, but a bad image gives an error that names its index, and the rest go on.

        So there is one result for each image, in order.
        """
        if is_one_image(images) or not _is_iterable(images):
            raise DgcnError("Give a list of images. For one, call caption.")
        check_count(n)
        total = operator.length_hint(images) or None
        results = self._described(_paired(images, facts), n, self._workers)
        return (
            DgcnError(f"Image {index}:", *one.args) if isinstance(one, DgcnError) else one
            for (index, _), _, one in tqdm(
                results, "Captioning", total, unit="image", disable=not progress
            )
        )

    def best(self, image: Input, n: int = 5, *, facts: Facts | None = None) -> list[Caption]:
        """Up to `n` different captions, as this captioner's search ranks them."""
        check_count(n)
        return list(self._one(image, facts, n)[1].ranked)

    def explain(
        self, image: Input, *, photo: Photo | None = None, facts: Facts | None = None
    ) -> "Figure":
        """The model's graphs, and a panel for each word of the caption, lit where it looked.

        If `image` is features, they are drawn over `photo`, or else as boxes.
        """
        from dgcn_jax.report.figure import explanation_figure

        captioner = with_attention(self._captioner)
        if is_features(image):
            shown = None if photo is None else as_picture(photo)
        else:
            image = as_photo(image)  # Once, since an open file may not be read twice.
            shown = as_picture(image)
        plain = copy.copy(self)
        plain._template = "{caption}"
        regions, one = plain._one(image, facts)
        (explanation,) = explain(captioner, [regions], [one.caption])
        return explanation_figure(explanation, shown, self._neighbours.of(explanation.neighbours))

    def _one(self, image: Input, facts: Facts | None, n: int = 1) -> tuple[Any, Description]:
        """What the model saw of it, and what it wrote."""
        ((_, seen, one),) = self._described([(image, facts)], n)
        return seen, _raising(one)

    def _described(
        self, images: Iterable[tuple[Input, Facts | None]], n: int, workers: Workers | None = None
    ) -> Iterator[tuple[tuple[int, Facts], Any, Description | DgcnError]]:
        """Each image's key is its index and its facts."""
        keyed = (
            ((index, _facts(image, facts)), self._given(image))
            for index, (image, facts) in enumerate(images)
        )
        model = self._captioner

        def facts_of(key: tuple[int, Facts]) -> Facts:
            return key[1] if model.reads_facts else NO_FACTS

        for key, seen, one in (
            workers.describe_all(model.options, keyed, n, facts_of)
            if workers
            else describe_all(model, self._reader, keyed, n, facts_of)
        ):
            template = template_for(model, self._template, bool(key[1]))
            if template and isinstance(one, Description):
                one = template.applied(one, key[1])
            yield key, seen, one

    def _given(self, image: Input) -> Given:
        own = self._captioner
        try:
            if not is_features(image):
                return as_photo(image)
            width = own.model.feature_width if isinstance(own, RegionCaptioner) else None
            return own.check(dataclasses.replace(as_features(image, width), facts=NO_FACTS))
        except DgcnError as error:
            return DgcnError(*error.args)  # Its traceback would keep the pixels.


def read_facts(photo: str | os.PathLike[str], encoding: str = "utf-8-sig") -> Facts:
    """Those in a photo's metadata and its XMP sidecars. It needs ExifTool."""
    exiftool.require("Reading facts from metadata")
    return own_facts(user_path(photo), encoding)


def _check(template: str | None) -> None:
    if template is not None:
        Template(template).check()


def _facts(image: Input, given: Facts | None) -> Facts:
    if given is None:
        return image.facts if isinstance(image, Regions) else NO_FACTS
    if not isinstance(given, Facts):
        raise DgcnError(f"An image's facts must be `Facts` or None, not {given!r:.80}.")
    return given


def _paired(images: Iterable[Input], facts: EachFacts) -> Iterator[tuple[Input, Facts | None]]:
    if facts is not None and not isinstance(facts, Iterable):
        raise DgcnError("Give a list of facts, with one `Facts` or None for each image.")
    missing: Any = object()
    for image, known in itertools.zip_longest(
        images, () if facts is None else facts, fillvalue=missing
    ):
        if image is missing or (known is missing and facts is not None):
            raise DgcnError("There are not as many facts as images. Give None for those without.")
        yield image, None if known is missing else known


def _raising(result: T | DgcnError) -> T:
    if isinstance(result, DgcnError):
        raise result
    return result


def _is_iterable(given: Any) -> bool:
    """Data sets of other libraries may have only `__getitem__`."""
    has_items = isinstance(given, Iterable) or hasattr(given, "__getitem__")
    return has_items and getattr(given, "ndim", 1) > 0
