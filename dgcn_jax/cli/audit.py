"""`dgcn audit`."""

import argparse

from dgcn_jax.cli.flags import add_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, help="a folder from `dgcn prepare`")
    add_path(parser, "--output", "FILE", "the .csv to write, worst pair first", required=True)
    parser.add_argument(
        "--base", metavar="NAME_OR_DIR", help="another pretrained model, to write the suggestions"
    )


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.auditing.job import audit
    from dgcn_jax.runtime.messages import one_field

    rows = audit(args.data, args.output, args.base)
    print("The captions that fit their photos least:")
    for row in rows[:5]:
        print(f"  {row['score']:5.2f}  {one_field(row['image'])}  {one_field(row['caption'])}")
    print(f"\nWrote all {len(rows):,} pairs to {args.output}. Check them with `dgcn review`.")
