"""`dgcn caption`."""

from __future__ import annotations

import argparse
import contextlib
import json
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

from dgcn_jax.cli.flags import add_feature_flags, user_path
from dgcn_jax.cli.model_flags import add_model_flags, load_captioner
from dgcn_jax.errors import DgcnError
from dgcn_jax.records import ImageId
from dgcn_jax.runtime.messages import one_field

if TYPE_CHECKING:
    from dgcn_jax.captioning.description import Description
    from dgcn_jax.captioning.new_images import NewImages

log = logging.getLogger(__name__)

_BESIDE = object()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", type=user_path, nargs="*", metavar="PHOTO_OR_FOLDER")
    add_model_flags(parser)
    add_feature_flags(parser)
    parser.add_argument(
        "--ids",
        type=user_path,
        metavar="COCO_IMAGE_INFO",
        help="caption just these images, under their integer ids, as COCO's test server wants",
    )
    parser.add_argument(
        "--weights", type=user_path, metavar="DIR", help="where the extractor's weights now lie"
    )
    parser.add_argument(
        "--explain", type=user_path, metavar="DIR", help="save a figure of each caption's attention"
    )
    add = parser.add_argument_group("results").add_argument
    add("--n-best", type=int, default=1, metavar="N", help="up to N captions for each image")
    add("--output", type=user_path, metavar="FILE", help="a .csv, .jsonl or COCO .json to add to")
    add(
        "--sidecars",
        type=user_path,
        nargs="?",
        const=_BESIDE,
        metavar="DIR",
        help="write photo.txt beside each photo, or below DIR",
    )
    add("--overwrite", action="store_true", help="replace the output and sidecars that exist")


class _Sink(Protocol):
    def has(self, image_id: ImageId) -> bool: ...

    def add(self, image_id: ImageId, one: Description) -> None: ...


class _Printed:
    """A line for each caption or, `as_json`, a COCO results list.

    That has only COCO's two keys unless alternatives are wanted, since programs unpack them.
    """

    def __init__(self, as_json: bool, count: int) -> None:
        self._as_json, self._count, self._begun = as_json, count, False

    def has(self, image_id: ImageId) -> bool:
        return False

    def add(self, image_id: ImageId, one: Description) -> None:
        from dgcn_jax.captioning.result_files import as_record

        if self._as_json:
            record = {"image_id": image_id, "caption": one.caption}
            if self._count > 1:
                record = as_record("image_id", image_id, one)
            print(", " if self._begun else "[", json.dumps(record), sep="", end="", flush=True)
            self._begun = True
            return
        for caption in (one.caption, *one.alternatives):
            print(f"{one_field(image_id)}\t{one_field(caption)}", flush=True)

    def close(self) -> None:
        if self._begun:
            print("]")


@contextlib.contextmanager
def _sinks(args: argparse.Namespace, images: NewImages) -> Iterator[list[_Sink]]:
    from dgcn_jax.captioning.result_files import result_file
    from dgcn_jax.captioning.sidecars import Sidecars

    sinks: list[_Sink] = []
    with contextlib.ExitStack() as stack:
        if args.output:
            sinks += [stack.enter_context(result_file(args.output, args.n_best, args.overwrite))]
        if args.sidecars:
            folder = None if args.sidecars is _BESIDE else args.sidecars
            sinks += [Sidecars(folder, images.photos, args.overwrite)]
        yield sinks or [stack.enter_context(contextlib.closing(_Printed(args.json, args.n_best)))]


def _check(args: argparse.Namespace) -> None:
    if bool(args.photos) == bool(args.features):
        took_them = not args.photos and args.sidecars not in (None, _BESIDE)
        hint = f" --sidecars took {args.sidecars} as its folder: put it last." * took_them
        raise DgcnError(f"Give either photos or folders of them, or --features.{hint}")
    if args.features and args.sidecars is _BESIDE:
        raise DgcnError("Features have no photos to lie beside. Give --sidecars a folder.")
    if args.json and (args.output or args.sidecars):
        raise DgcnError("--json prints the results. For a file, give only --output FILE.json.")
    if args.output and args.ids and args.output.resolve() == args.ids.resolve():
        raise DgcnError(f"--output would overwrite the input {args.ids}.")


def run(args: argparse.Namespace) -> None:
    _check(args)

    from tqdm import tqdm

    from dgcn_jax.captioning.description import check_count
    from dgcn_jax.captioning.loading import with_attention
    from dgcn_jax.captioning.new_images import NewImages
    from dgcn_jax.captioning.variety import Variety, format_shares

    check_count(args.n_best)
    captioner, variety, figures = load_captioner(args), Variety(), None
    spec = captioner.extractor(args.weights) if args.photos else None
    images = NewImages(captioner, args.photos, args.ids)
    if args.explain:
        from dgcn_jax.report.saved_figures import SavedFigures

        figures = SavedFigures(with_attention(captioner), args.explain)
    with _sinks(args, images) as sinks:

        def is_done(image_id: ImageId) -> bool:
            return all(sink.has(image_id) for sink in sinks)

        if spec is None:
            regions = images.from_features(args.features, args.boxes, args.feature_ids, is_done)
        else:
            regions = images.from_photos(spec, is_done)
        stream = captioner.describe(((pair, pair[1]) for pair in regions), args.n_best)
        hidden = not (args.output or args.sidecars)
        for (image_id, found), one in tqdm(
            stream, "Captioning", unit="image", leave=False, disable=hidden
        ):
            if figures:
                photo = images.photos.get(image_id)
                figures.add(image_id, found, one.caption, photo.path if photo else None)
            for sink in (sink for sink in sinks if not sink.has(image_id)):
                sink.add(image_id, one)
            variety.add(one)
    if images.kept:
        log.info(f"Kept the captions that {images.kept:,} images had. --overwrite redoes them.")
    if variety.total > 1 or (variety.total and variety.shares().get("unfamiliar")):
        log.info(f"Captioned {variety.total:,}. {format_shares(variety.shares())}.")
    for warning in variety.warnings():
        log.warning(warning)
    images.finish()
