"""`dgcn undo`."""

import argparse
import logging

from dgcn_jax.cli.flags import user_path
from dgcn_jax.cli.review import add_table_flags, table_options
from dgcn_jax.runtime.messages import one_field

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=user_path, metavar="FILE_OR_FOLDER", help="a table, or text sidecars"
    )
    add_table_flags(parser)


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.review.undo import undo

    changes = undo(args.path, table_options(args))
    for change in changes:
        print(f"{one_field(change.slot.name)}\t{one_field(change.before.text.strip())}")
    log.info(f"Restored {len(changes):,} captions. Run it again to undo the decision before.")
