"""A trained model, for use from Python."""

import collections
import copy
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict, TypeVar, Unpack

from tqdm import tqdm

from dgcn_jax.api.images import (
    UNNAMED,
    Input,
    Photo,
    as_features,
    as_photo,
    as_picture,
    is_features,
    is_one_image,
)
from dgcn_jax.api.locations import locations
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.description import Description, check_count
from dgcn_jax.captioning.explanation import explain
from dgcn_jax.captioning.loading import AnyCaptioner, load, with_attention
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.extractor import Extractor
from dgcn_jax.records import Regions
from dgcn_jax.storage.files import user_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")


class _Scored(NamedTuple):
    text: str
    score: float
    """The log-probability, over the length to the power of the length penalty."""


class Caption(_Scored):
    """Unpacks as `text, score`."""

    finished: bool = True
    """False if the caption ran into the model's limit on words."""

    def __new__(cls, text: str, score: float, finished: bool = True) -> Self:
        caption = super().__new__(cls, text, score)
        caption.finished = finished
        return caption


class Controls(TypedDict, total=False):
    temperature: float | None
    top_p: float | None
    min_words: int | None
    max_words: int | None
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
    """Make one with `Captioner.load`."""

    def __init__(self, captioner: AnyCaptioner, weights: str | os.PathLike[str] | None) -> None:
        self._captioner, self._weights = captioner, user_path(weights) if weights else None
        self._extractor = functools.cache(lambda: Extractor(captioner.extractor(self._weights)))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        weights: str | os.PathLike[str] | None = None,
        search: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
        allow_import: bool = False,
        **controls: Unpack[Controls],
    ) -> Self:
        """Opens a run, a model's folder or OWNER/NAME on the model hub, or several as an ensemble.

        `weights` says where a local extractor now lies, and `allow_import` lets a model import
        the encoder or decoder that it names. The rest replace the model's own search.
        """
        given = {"search": search, "samples": samples, "seed": seed, **_known(controls, Controls)}
        given |= {"beam": beam, "length_penalty": length_penalty}
        return cls(load(*locations(path), allow_import=allow_import, **given), weights)

    def using(self, **search: Unpack[Search]) -> Self:
        """The same model with these changes to its search. Nothing is loaded again."""
        other = copy.copy(self)
        other._captioner = self._captioner.using(**_known(search, Search))
        return other

    def caption(self, image: Input) -> str:
        ((_, one),) = self._captioner.describe([(0, self._one(image))])
        return one.caption

    def caption_all(self, images: Iterable[Input]) -> list[str]:
        """In batches, which is faster than one at a time."""
        return [one.caption for one in self.describe(images)]

    def describe(self, images: Iterable[Input], n: int = 1) -> Iterator[Description]:
        """Each image's caption as it comes, with its confidence and up to `n` - 1 alternatives."""
        return map(_raising, self.stream(images, n, progress=False))

    def stream(
        self, images: Iterable[Input], n: int = 1, *, progress: bool = True
    ) -> Iterator[Description | DgcnError]:
        """As `describe`, but a bad image gives an error that names its index, and the rest go on.

        So there is one result for each image, in order.
        """
        if is_one_image(images) or not _is_iterable(images):
            raise DgcnError("Give a list of images. For one, call caption.")
        check_count(n)
        return self._stream(images, n, progress)

    def _stream(
        self, images: Iterable[Input], n: int, progress: bool
    ) -> Iterator[Description | DgcnError]:
        failed: dict[int, DgcnError] = {}

        def in_order() -> Iterator[Description | DgcnError]:
            done = 0
            for index, one in self._captioner.describe(self._regions(images, failed), n):
                yield from map(named, range(done, index))
                yield one
                done = index + 1
            yield from map(named, sorted(failed))

        def named(index: int) -> DgcnError:
            return DgcnError(f"Image {index}:", *failed.pop(index).args)

        total = operator.length_hint(images) or None
        yield from tqdm(in_order(), "Captioning", total, unit="image", disable=not progress)

    def best(self, image: Input, n: int = 5) -> list[Caption]:
        """`n` captions from a beam that is at least `n` wide: best first, unfinished last."""
        return [Caption(*one) for one in self._captioner.n_best(self._one(image), n)]

    def explain(self, image: Input, *, photo: Photo | None = None) -> "Figure":
        """A panel for each word of the caption, lit where the model looked.

        If `image` is features, they are drawn over `photo`, or else as boxes.
        """
        from dgcn_jax.report.figure import attention_figure

        captioner = with_attention(self._captioner)
        if is_features(image):
            shown = None if photo is None else as_picture(photo)
        else:
            image = shown = as_picture(image)  # Once, since a file may not be read twice.
        regions = self._one(image)
        ((_, caption),) = self._captioner.describe([(0, regions)])
        (explanation,) = explain(captioner, [regions], [caption.caption])
        return attention_figure(explanation, shown)

    def _one(self, image: Input) -> Regions:
        failed: dict[int, DgcnError] = {}
        for _, regions in self._regions([image], failed):
            return regions
        raise failed[0]

    def _regions(
        self, images: Iterable[Input], failed: dict[int, DgcnError]
    ) -> Iterator[tuple[int, Regions]]:
        """The good images, with their indices. Why the others are bad goes into `failed`."""

        def good(pairs: Iterable[tuple[int, Any]], convert: Callable) -> Iterator[tuple[int, Any]]:
            for index, given in pairs:
                try:
                    converted = convert(given)
                except DgcnError as error:
                    failed[index] = DgcnError(*error.args)  # Its traceback would keep the pixels.
                else:
                    yield index, converted

        for are_features, group in itertools.groupby(
            enumerate(images), lambda x: is_features(x[1])
        ):
            if are_features:
                yield from good(group, self._checked)
            else:
                yield from good(self._extracted(good(group, as_photo)), _raising)

    def _checked(self, features: Any) -> Regions:
        own = self._captioner
        width = own.model.feature_width if isinstance(own, RegionCaptioner) else None
        return own.check(as_features(features, width))

    def _extracted(
        self, photos: Iterator[tuple[int, Any]]
    ) -> Iterator[tuple[int, Regions | DgcnError]]:
        """The extractor is loaded only once there is a photo for it."""
        if (first := next(photos, None)) is None:
            return
        indices: collections.deque[int] = collections.deque()

        def named() -> Iterator[tuple[str, Any]]:
            for index, photo in itertools.chain([first], photos):
                indices.append(index)
                yield UNNAMED, photo

        for _, found in self._extractor().extract(named()):
            yield indices.popleft(), found


def _raising(result: T | DgcnError) -> T:
    if isinstance(result, DgcnError):
        raise result
    return result


def _is_iterable(given: Any) -> bool:
    """Data sets of other libraries may have only `__getitem__`."""
    has_items = isinstance(given, Iterable) or hasattr(given, "__getitem__")
    return has_items and getattr(given, "ndim", 1) > 0
