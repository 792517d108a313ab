"""`dgcn compare`."""

import argparse

from dgcn_jax.cli.flags import add_options
from dgcn_jax.options import CompareOptions, part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="finished runs' folders; the first is the baseline")
    add("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    add_options(parser, CompareOptions)
    parser.epilog = "Runs that differ only in their seed share a row, as a mean and deviation."


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.experiment.comparison import compare

    print(compare(part(CompareOptions, args)).table(args.format), end="")
