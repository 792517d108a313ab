"""`dgcn bank`."""

import argparse

from dgcn_jax.cli.flags import add_caption_flags, add_path, add_paths, caption_options
from dgcn_jax.errors import DgcnError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "--sentences", "FILE", "plain lines, or any captions that `prepare` reads")
    add_path(parser, "--out", "MODEL", "the folder to write", required=True)
    parser.add_argument("--weights", metavar="NAME_OR_DIR", help="another SigLIP checkpoint")
    parser.add_argument("--input-size", type=int, metavar="PIXELS", help="that checkpoint's")
    add_caption_flags(parser)


def run(args: argparse.Namespace) -> None:
    if not args.sentences:
        raise DgcnError("Give --sentences FILE.")

    from dgcn_jax.preparation.sentences import make_bank

    extractor = {"weights": args.weights, "input_size": args.input_size}
    print(make_bank(args.sentences, args.out, caption_options(args), extractor))
