"""`dgcn bank`."""

import argparse

from dgcn_jax.cli.flags import add_caption_flags, add_options
from dgcn_jax.options import BankOptions, part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, BankOptions)
    add_caption_flags(parser)


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.preparation.sentences import make_bank

    print(make_bank(part(BankOptions, args)))
