"""`dgcn review`."""

import argparse
import contextlib
import logging
import sys
import threading

from dgcn_jax.cli.flags import add_path, user_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=user_path, metavar="FILE", help="the --output of `caption` or `audit`"
    )
    add_path(parser, "--images", "DIR", "the folder of the photos", required=True)
    add_path(parser, "--facts", "TABLE_OR_FOLDER", "the facts to show, as for `caption`")
    parser.add_argument(
        "--encoding", default="utf-8-sig", help="of --facts, such as cp1252 (default: UTF-8)"
    )


def run(args: argparse.Namespace) -> None:
    import webbrowser

    from dgcn_jax.review.album import Album
    from dgcn_jax.review.caption_file import CaptionFile
    from dgcn_jax.review.server import serving

    album, file = (
        Album(args.images, args.file.parent, args.facts, args.encoding),
        CaptionFile(args.file),
    )
    queue = file.queue()
    with serving(file, album) as server, contextlib.suppress(KeyboardInterrupt):
        log.info(f"{sum(queue):,} of {len(queue):,} captions are left to check. Ctrl+C stops.")
        print(server.address, flush=True)
        if sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[server.ticket], daemon=True).start()
        album.index(file.claims(), patience=1)
        threading.Event().wait()
    log.info(f"Stopped. Every decision is saved in {args.file}.")
