"""`dgcn report`."""

import argparse

from dgcn_jax.cli.model_flags import add_import_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, help="a finished run's folder")
    parser.add_argument("--data", help="where its data set lies now, if it has moved")
    add_import_flag(parser)


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.report.page import rebuild_report

    rebuild_report(args.workdir, args.data, args.allow_import)
    print(f"{args.workdir.rstrip('/')}/report.html")
