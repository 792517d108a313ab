"""`dgcn caption`."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from dgcn_jax.cli.flags import add_facts_flags, add_feature_flags, add_options, user_path
from dgcn_jax.cli.model_flags import add_model_flags, load_captioner, load_workers
from dgcn_jax.errors import DgcnError
from dgcn_jax.options import ClusterOptions
from dgcn_jax.records.record import MARK_FIELD, Mark
from dgcn_jax.runtime.messages import one_field

if TYPE_CHECKING:
    from dgcn_jax.captioning.description import Description
    from dgcn_jax.captioning.job import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", type=user_path, nargs="*", metavar="PHOTO_OR_FOLDER")
    add_model_flags(parser)
    add_feature_flags(parser)
    add_options(parser, ClusterOptions)
    parser.add_argument(
        "--ids",
        type=user_path,
        metavar="COCO_IMAGE_INFO",
        help="caption just these images, under their integer ids",
    )
    parser.add_argument(
        "--weights", type=user_path, metavar="DIR", help="where the extractor's weights now lie"
    )
    parser.add_argument(
        "--explain", type=user_path, metavar="DIR", help="draw each caption's graphs and attention"
    )
    add_facts_flags(parser, default=False)
    parser.add_argument(
        "--encoding", default="utf-8-sig", help="of --facts and old metadata, such as cp1252"
    )
    add = parser.add_argument_group("results").add_argument
    add("--n-best", type=int, default=1, metavar="N", help="up to N captions for each image")
    add("--output", type=user_path, metavar="FILE", help="a .csv, .jsonl or COCO .json to add to")
    add(
        "--sidecars",
        type=user_path,
        nargs="?",
        const=True,
        metavar="DIR",
        help="write photo.txt beside each photo, or below DIR",
    )
    add("--xmp", action="store_true", help="write description and alt text to XMP sidecars")
    add("--embed", action="store_true", help="write them into the photos, and keep the originals")
    add("--template", metavar="TEXT", help='such as "{caption} {people}, {place}, {year}."')
    add(
        "--overwrite",
        action="store_true",
        help="replace your own captions of these photos too, except in metadata; see `dgcn undo`",
    )


class _Printed:
    """A line for each caption or, `as_json`, a COCO results list."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._begun = as_json, False

    def wants(self, task: Task) -> bool:
        return True

    def add(self, task: Task, one: Description, model_input: object) -> None:
        from tqdm import tqdm

        one = task.written(one)
        if self._as_json:
            fields = {"image_id": task.photo.id, "caption": one.caption, **one.details()}
            row = json.dumps(fields | {MARK_FIELD: str(Mark.of(one.caption))})
            print(", " if self._begun else "[", row, sep="", end="", flush=True)
            self._begun = True
            return
        for caption in (one.caption, *one.alternatives):
            with tqdm.external_write_mode(sys.stderr):  # Above the progress bar.
                print(f"{one_field(task.photo.id)}\t{one_field(caption)}", flush=True)

    def close(self) -> None:
        if self._begun:
            print("]")


def run(args: argparse.Namespace) -> None:
    if bool(args.photos) == bool(args.features):
        took_them = not args.photos and args.sidecars not in (None, True)
        hint = f" --sidecars took {args.sidecars} as its folder: put it last." * took_them
        raise DgcnError(f"Give either photos or folders of them, or --features.{hint}")
    if args.json and (args.output or args.sidecars or args.xmp or args.embed):
        raise DgcnError("--json prints the results. For a file, give only --output FILE.json.")
    if args.explain and args.ray is not None:
        raise DgcnError("--explain draws its figures on one machine. Leave out --ray.")

    from dgcn_jax.captioning.job import CaptionJob, Request, Sink
    from dgcn_jax.captioning.loading import with_attention

    request = Request(**{f.name: getattr(args, f.name) for f in dataclasses.fields(Request)})
    workers = None if args.ray is None else load_workers(args)
    captioner = workers.model if workers else load_captioner(args)
    with contextlib.closing(_Printed(args.json)) as printed:
        sinks: list[Sink] = [] if request.writes_files else [printed]
        if args.explain:
            from dgcn_jax.report.saved_figures import SavedFigures

            sinks.append(SavedFigures(with_attention(captioner), args.explain))
        CaptionJob(captioner, request, workers).run(sinks)
