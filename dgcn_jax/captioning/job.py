"""Captions the photos or features whose captions are missing or stale, and hands them on."""

import collections
import contextlib
import dataclasses
import errno
import functools
import itertools
import logging
import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tqdm import tqdm

from dgcn_jax.captioning.description import Description, check_count
from dgcn_jax.captioning.loop import Describer, Given, PhotoReader, describe_all, template_for
from dgcn_jax.captioning.photo_list import list_photos
from dgcn_jax.captioning.template import Template
from dgcn_jax.captioning.variety import Variety, format_shares
from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.readers.captions.reading import read_image_ids
from dgcn_jax.readers.facts import FactsSource
from dgcn_jax.readers.features.reading import read_features
from dgcn_jax.readers.matching import FeatureIds
from dgcn_jax.records.origins import Photo
from dgcn_jax.records.record import MISSING, Record, Status, short_digest
from dgcn_jax.records.result_file import ResultFile, result_file
from dgcn_jax.records.store import Store
from dgcn_jax.records.text_sidecars import TextSidecars
from dgcn_jax.records.to_metadata import MetadataStore
from dgcn_jax.values import NO_FACTS, Facts, ImageId

if TYPE_CHECKING:
    from dgcn_jax.captioning.workers import Workers

log = logging.getLogger(__name__)

WARNINGS_SHOWN = 100
_BAR = "{l_bar}{bar}| {n:.0f}/{total} [{elapsed}, {remaining} left]"
_OF_ONE_FILE = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENAMETOOLONG,
    errno.EISDIR,
    errno.ENOENT,
}


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `dgcn caption`. It has either photos or features."""

    photos: Sequence[Path] = ()
    features: Sequence[Path] = ()
    boxes: Sequence[Path] = ()
    feature_ids: str | None = None
    ids: Path | None = None
    weights: Path | None = None
    n_best: int = 1
    output: Path | None = None
    sidecars: Path | bool = False
    """A folder, or True for beside the photos."""
    overwrite: bool = False
    xmp: bool = False
    embed: bool = False
    facts: Path | bool = False
    """A table, or the folder of photos whose metadata has them."""
    template: str | None = None
    encoding: str = "utf-8-sig"
    """Of that table, and of metadata that is not UTF-8."""

    def __post_init__(self) -> None:
        check_count(self.n_best)
        if self.features and self.sidecars is True:
            raise DgcnError("Features have no photos to lie beside. Give `sidecars` a folder.")
        for option in ("xmp", "embed"):
            if getattr(self, option):
                if self.features:
                    raise DgcnError(f"Features have no photos for `{option}`. Give `output`.")
                exiftool.require(f"`{option}`")
        if self.facts_path and self.facts_path.is_dir():
            exiftool.require("Reading `facts` from metadata")
        elif self.template and not self.facts_path:
            Template(self.template).check()
        # People may add columns of facts to a result file, which only `overwrite` would lose.
        for given in (self.ids, self.overwrite and self.facts):
            if self.output and isinstance(given, Path) and self.output.resolve() == given.resolve():
                raise DgcnError(f"`output` would overwrite the input {given}.")

    @property
    def facts_path(self) -> Path | None:
        return self.facts if isinstance(self.facts, Path) else None

    @property
    def writes_files(self) -> bool:
        return bool(self.output or self.sidecars or self.xmp or self.embed)


@dataclasses.dataclass(frozen=True)
class Task:
    photo: Photo
    facts: Facts
    template: Template | None
    inputs: str
    """All else that its caption is made from."""

    def written(self, one: Description) -> Description:
        return self.template.applied(one, self.facts) if self.template else one

    @functools.cached_property
    def recipe(self) -> str:
        """A draft from another recipe is stale."""
        return short_digest(f"{self.inputs} {self.photo.picture if self.photo.path else ''}")


class Sink(Protocol):
    """Somewhere that new captions go."""

    def wants(self, task: Task) -> bool: ...

    def add(self, task: Task, one: Description, model_input: Any) -> None: ...


class _Drafts(NamedTuple):
    store: Store

    def wants(self, task: Task) -> bool:
        return self.store.wants(task.photo, task.recipe)

    def add(self, task: Task, one: Description, model_input: Any) -> None:
        one = task.written(one)
        self.store.put(task.photo, Record(Status.DRAFT, one.caption, task.recipe), one.details())


_Wanted = tuple[Task, list[Sink]]


class CaptionJob:
    """Warns of each bad image and goes on. It fails at the end if too little was done.

    Drafts go to the first of the result file, the text sidecars and the metadata. Each of those
    then hands its records on to the next, with what people have decided.
    """

    def __init__(
        self, model: Describer, request: Request, workers: "Workers | None" = None
    ) -> None:
        """With `workers`, the model runs there, and all else here."""
        self._model, self._request, self._workers = model, request, workers
        self._wanted = read_image_ids(request.ids) if request.ids else None
        self._template = template_for(model, request.template, bool(request.facts_path))
        self._made_by = f"{model.identity} {model.options!r} {request.n_best}"
        self._done: set[ImageId] = set()
        self._kept, self._unsized = 0, 0
        self._failures: dict[str, str] = {}

    def run(self, others: Sequence[Sink] = ()) -> None:
        """Writes to the files of the request, and to the `others`."""
        request, variety = self._request, Variety()
        reader, photos = PhotoReader(self._model, request.weights), []
        if request.photos:
            reader.check()
            photos = list_photos(request.photos, self._wanted)
        files = {photo.key: photo.path for photo in photos if request.facts_path and photo.path}
        facts = FactsSource(request.facts_path, files, request.encoding)
        if self._template:
            self._template.check(facts.columns)
        with contextlib.ExitStack() as stack:
            stores = list(self._stores(photos, stack))
            sinks = [*map(_Drafts, stores[:1]), *others]
            bar = stack.enter_context(self._bar(len(photos)))
            images = (
                self._photos(photos, facts, sinks, bar) if photos else self._features(facts, sinks)
            )
            results = stack.enter_context(contextlib.closing(self._results(reader, images, bar)))
            for (task, wanting), model_input, one in results:
                with self._skipping(task.photo):
                    if isinstance(one, DgcnError):
                        raise one
                    variety.add(one)
                    for sink in wanting:
                        sink.add(task, one, model_input)
                    self._done.add(task.photo.id)
                if stores and isinstance(stores[0], ResultFile):
                    stores[0].save_when_due()
                bar.update(1 if isinstance(one, DgcnError) or self._workers else 0.5)
            bar.close()
            self._hand_on(photos or [Photo(image_id) for image_id in self._done], stores)
        self._report(variety)
        for store in stores:
            store.report()
        self._check_done()

    def _bar(self, photos: int) -> tqdm:
        """Captions come a batch at a time, so a photo that has been read counts as half done."""
        return tqdm(
            desc="Captioning",
            total=photos or None,
            bar_format=_BAR if photos else "{desc}: {n:.0f} [{elapsed}]",
            smoothing=0,
            miniters=0,
            leave=False,
            disable=photos == 1 or not (self._request.writes_files or sys.stderr.isatty()),
        )

    def _stores(self, photos: Sequence[Photo], stack: contextlib.ExitStack) -> Iterator[Store]:
        request = self._request
        if request.output:
            by_path = photos if self._wanted is None else []
            how = request.overwrite, bool(request.facts_path)
            file = result_file(request.output, request.n_best, by_path, *how)
            yield stack.enter_context(file)
        if request.sidecars:
            folder = None if request.sidecars is True else request.sidecars
            yield TextSidecars(folder, photos, request.overwrite)
        if request.xmp or request.embed:
            yield MetadataStore(request.xmp, request.embed, request.encoding)

    def _hand_on(self, photos: Sequence[Photo], stores: Sequence[Store]) -> None:
        if len(stores) < 2:
            return
        if isinstance(stores[0], ResultFile):
            stores[0].refresh()
        done = [photo for photo in photos if photo.id in self._done]
        for photo in tqdm(done, "Writing", unit="photo", leave=False, delay=2):
            record = MISSING
            for source, store in itertools.pairwise(stores):
                with self._skipping(photo):
                    if not record.is_decision:
                        record = source.get(photo)
                    if record.status is not Status.MISSING:
                        store.put(photo, record, {})

    @contextlib.contextmanager
    def _skipping(self, photo: Photo) -> Iterator[None]:
        """A fault of one photo or of its sidecars stops no other. A full disk does."""
        try:
            yield
        except DgcnError as error:
            self._fail(photo.key or str(photo.id), error)
        except OSError as error:
            if error.errno not in _OF_ONE_FILE:
                raise
            self._fail(photo.key or str(photo.id), error)

    def _results(
        self, reader: PhotoReader, images: Iterator[tuple[_Wanted, Given]], bar: tqdm
    ) -> Generator[tuple[_Wanted, Any, Description | DgcnError], None, None]:
        model, count = self._model, self._request.n_best

        def facts_of(wanted: _Wanted) -> Facts:
            bar.update(0 if self._workers else 0.5)
            return wanted[0].facts if model.reads_facts else NO_FACTS

        if self._workers:
            yield from self._workers.describe_all(model.options, images, count, facts_of)
        else:
            yield from describe_all(model, reader, images, count, facts_of)

    def _task(self, photo: Photo, facts: Facts, stamp: str = "") -> Task:
        """Only the facts that bear on a caption make it stale."""
        read = facts.lines() if self._model.reads_facts else ""
        around = self._template.fill("Caption.", facts) if self._template else ""
        return Task(photo, facts, self._template, f"{self._made_by} {stamp} {read} {around}")

    def _wanting(self, task: Task, sinks: Sequence[Sink]) -> list[Sink]:
        if not (wanting := [sink for sink in sinks if sink.wants(task)]):
            self._kept += 1
            self._done.add(task.photo.id)
        return wanting

    def _photos(
        self, photos: Sequence[Photo], facts: FactsSource, sinks: Sequence[Sink], bar: tqdm
    ) -> Iterator[tuple[_Wanted, Given]]:
        for photo in photos:
            assert photo.path
            wanting = []
            with self._skipping(photo):
                task = self._task(photo, facts.of(photo.key))
                wanting = self._wanting(task, sinks)
            if wanting:
                yield (task, wanting), photo.path
            else:
                bar.total -= 1

    def _features(
        self, facts: FactsSource, sinks: Sequence[Sink]
    ) -> Iterator[tuple[_Wanted, Given]]:
        """Of several copies of an image, the first good one."""
        ids = FeatureIds(self._wanted or (), self._request.feature_ids)
        rows = FeatureIds(facts.rows, self._request.feature_ids)
        for entry in read_features(self._request.features, self._request.boxes):
            listed = ids.find(entry.key)
            photo = Photo(listed.id if listed else entry.key)
            if photo.id in self._done or (listed is None and self._wanted is not None):
                continue
            row = rows.find(entry.key)
            task = self._task(photo, row.facts if row else NO_FACTS, entry.stamp)
            if not (wanting := self._wanting(task, sinks)):
                continue
            try:
                regions = self._model.check(entry.load())
            except DgcnError as error:
                self._fail(entry.origin, error)
                continue
            self._done.add(photo.id)
            size = regions.size or (listed.size if listed else None)
            self._unsized += size is None and regions.boxes is not None
            yield (task, wanting), dataclasses.replace(regions, size=size)

    def _fail(self, where: str, error: object) -> None:
        self._failures[where] = str(error)
        if len(self._failures) <= WARNINGS_SHOWN:
            log.warning(f"Skipped {where}: {error}")

    def _report(self, variety: Variety) -> None:
        if self._kept:
            log.info(
                f"Kept the captions that {self._kept:,} images had: yours, and those that this "
                "model has already written."
            )
        if variety.total > 1 or (variety.total and variety.shares().get("unfamiliar")):
            log.info(f"Captioned {variety.total:,}. {format_shares(variety.shares())}.")
        for warning in variety.warnings():
            log.warning(warning)
        if self._unsized:
            log.info(f"Took the size of {self._unsized:,} images from the extent of their boxes.")
        if len(self._failures) > 1:
            kinds = collections.Counter(Path(name).suffix.lower() for name in self._failures)
            counts = ", ".join(f"{n:,} {kind}" for kind, n in kinds.most_common(10) if kind)
            log.warning(f"Skipped {len(self._failures):,} in all{f': {counts}' * bool(counts)}.")

    def _check_done(self) -> None:
        if not self._done and self._failures:
            raise DgcnError(f"Nothing could be captioned. {next(iter(self._failures.values()))}")
        if missing := [image.id for image in self._wanted or () if image.id not in self._done]:
            raise DgcnError(
                f"{len(missing):,} of the images in `ids` have no caption (first: {missing[0]}). "
                "Give their photos or features too."
            )
        if not self._done:
            raise DgcnError("There was nothing to caption.")
