"""`dgcn prepare`."""

import argparse

from dgcn_jax.cli.flags import add_caption_flags, add_facts_flags, add_feature_flags, add_options
from dgcn_jax.options import ClusterOptions, ExtractorOptions, PrepareOptions, SplitOptions, part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, PrepareOptions)
    add_feature_flags(parser)
    add_options(parser, ClusterOptions)
    add_options(parser.add_argument_group("extracting features from photos"), ExtractorOptions)
    add_options(parser.add_argument_group("splits"), SplitOptions)
    add_facts_flags(parser, default=True)
    add_caption_flags(parser)


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.preparation.prepare import prepare

    print(args.with_flags(str(prepare(part(PrepareOptions, args)))))
