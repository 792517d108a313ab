"""`dgcn review`."""

from __future__ import annotations

import argparse
import contextlib
import gc
import itertools
import logging
import os
import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from dgcn_jax.cli.flags import add_path, user_path
from dgcn_jax.errors import DgcnError

if TYPE_CHECKING:
    from dgcn_jax.readers.captions.tables import CaptionOptions
    from dgcn_jax.review.decisions import Review

log = logging.getLogger(__name__)

_UTF8 = "utf-8-sig"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "the --output of `caption` or `audit`, a table of your own, or text sidecars"
    parser.add_argument("file", type=user_path, metavar="FILE_OR_FOLDER", help=about)
    add_path(parser, "--images", "DIR", "the folder of the photos, unless they are in FOLDER")
    add_path(parser, "--facts", "TABLE_OR_FOLDER", "the facts to show, as for `caption`")
    add_table_flags(parser)


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files of your own")
    group.add_argument("--encoding", default=_UTF8, help="such as cp1252 (default: UTF-8)")
    for column in ("image", "caption"):
        group.add_argument(f"--{column}-column", metavar="NAME", help="where that is in doubt")


def table_options(args: argparse.Namespace) -> CaptionOptions:
    from dgcn_jax.readers.captions.tables import CaptionOptions

    return CaptionOptions(args.encoding, args.image_column, args.caption_column, split_column="")


def has_display() -> bool:
    """Without one, Python would start a text browser in the terminal."""
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def next_commands(args: argparse.Namespace, review: Review) -> list[tuple[str, str]]:
    """Each after what it is for."""
    path, images = _word(args.file), _word(review.album.folder)
    facts = ["--facts", _word(args.facts)] if args.facts else []
    reading = ["--encoding", args.encoding] if args.encoding != _UTF8 else []
    columns = {"--image-column": args.image_column, "--caption-column": args.caption_column}
    given = [f"{flag}={name}" for flag, name in columns.items() if name]
    prepare = ["--captions", path, "--images", images, *facts, *reading, *given]
    runs = (f"runs/reviewed-{n}" if n > 1 else "runs/reviewed" for n in itertools.count(1))
    run = next(name for name in runs if not Path(name).exists())
    commands = {
        "Make a data set of these captions": ["prepare", *prepare, "--out", "data/reviewed"],
        "Train a model on it": ["train", "--data", "data/reviewed", "--workdir", run],
    }
    if review.captions.takes_drafts:
        output = ["--output", path] if args.file.is_file() else ["--sidecars", path]
        output = output[:1] if path == images else output
        caption = ["caption", images, *facts, *reading, "--model", run, *output]
        commands["Caption the rest with that model"] = caption
    return [(purpose, shlex.join(["dgcn", *words])) for purpose, words in commands.items()]


def _word(path: Path) -> str:
    """No flag, even if the name begins with a dash."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _report(review: Review) -> None:
    from dgcn_jax.review.entries import Standing

    with review.current():
        counts, lost, path = review.counts(), len(review.lost), review.captions.path
        unsaved = len(review.having(review.entries, "unsaved"))
    kinds = Standing.ACCEPTED, Standing.CORRECTED, Standing.DROPPED, Standing.UNCHECKED
    log.info(f"Stopped. {path} has {', '.join(f'{counts[x]:,} {x}' for x in kinds)}.")
    if lost:
        log.warning(
            f"{path} has lost {lost:,} of your decisions, as when an editor saves an older copy. "
            "Run this command again to restore them."
        )
    if unsaved:
        log.info(f"What you typed and did not save is kept for the next review, for {unsaved:,}.")


def run(args: argparse.Namespace) -> None:
    import webbrowser

    from dgcn_jax.review.album import Album
    from dgcn_jax.review.answers import Answers
    from dgcn_jax.review.decisions import Review
    from dgcn_jax.review.entries import Standing
    from dgcn_jax.review.server import serving
    from dgcn_jax.review.undo import open_captions

    if not args.images and args.file.is_file():
        raise DgcnError("Give the folder of the photos as `images`.")
    images = args.images or args.file
    captions = open_captions(args.file, images, table_options(args))
    review = Review(captions, Album(images, args.file.parent, args.facts, args.encoding))
    with review.current():
        left, total = review.counts()[Standing.UNCHECKED], len(review.entries)
    answers = Answers(review, next_commands(args, review))
    for stop in (signal.SIGINT, signal.SIGTERM):  # A background job begins with SIGINT ignored.
        signal.signal(stop, signal.default_int_handler)
    gc.freeze()  # Going through every row for garbage would delay a decision.
    sys.setswitchinterval(0.0005)  # A request does not wait long for the scan of the photos.
    with serving(answers) as server, contextlib.suppress(KeyboardInterrupt):
        log.info(f"{left:,} of {total:,} captions are left to check. Ctrl+C stops.")
        print(server.address, flush=True)
        if not has_display():
            port = server.server_address[1]
            log.info(f"On another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_HOST")
        elif sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[server.ticket], daemon=True).start()
        review.watch()
    _report(review)
    for _, command in answers.commands:
        log.info(f"Next: {command}")
